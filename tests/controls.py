"""Use an ipywidgets tree as a person would, without a browser."""

import html
import re

import ipywidgets as w


def parts(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from parts(child)


def control(widget, name):
    (found,) = [part for part in parts(widget) if getattr(part, "description", None) == name]
    return found


def only(widget, kind):
    (found,) = [part for part in parts(widget) if type(part) is kind]
    return found


def press(widget, *names):
    for name in names:
        assert not control(widget, name).disabled
        control(widget, name).click()


def markup(widget):
    return " ".join(part.value for part in parts(widget) if isinstance(part, w.HTML))


def text(widget):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup(widget))).split())
