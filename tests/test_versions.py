import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchholmes.evidence.versions import Version, parse_tag, versions_in

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
numbers = st.lists(st.integers(0, 999), min_size=2, max_size=4)


@pytest.mark.parametrize(
    ("tag", "package", "version"),
    [
        ("v1.2.3", "", Version((1, 2, 3))),
        ("release-1.2", "", Version((1, 2))),
        ("rel/2.17.0", "", Version((2, 17))),
        ("STRUTS_2_3_15", "struts", Version((2, 3, 15))),
        ("netty-4.1.68.Final", "netty", Version((4, 1, 68))),
        ("5.0.5.RELEASE", "", Version((5, 0, 5))),
        ("@scope/pkg@1.2.3", "scope-pkg", Version((1, 2, 3))),
        ("api/v1.2.3", "api", Version((1, 2, 3))),
        ("krb5-1.21.1-final", "krb5", Version((1, 21, 1))),
        ("log4j-2.17.0", "log4j", Version((2, 17))),
        ("curl-7_79_1", "curl", Version((7, 79, 1))),
        ("n4.4", "", Version((4, 4))),
        ("php5.6.1", "php", Version((5, 6, 1))),
        ("v12", "", Version((12,))),
        ("v1.4.0-rc.3", "", Version((1, 4), -1, 3)),
        ("2.0.0a1", "", Version((2,), -4, 1)),
        ("OpenSSL_1_1_1k", "openssl", Version((1, 1, 1), 1, ord("k"))),
        ("7.1.0-29", "", Version((7, 1), 1, 29)),
        ("v2.0.0+incompatible", "", Version((2,))),
    ],
)
def test_real_tag_styles(tag, package, version):
    assert parse_tag(tag) == (package, version)


def test_stages_are_in_order():
    tags = [
        "1.9",
        "2.0.dev1",
        "2.0a1",
        "2.0-beta.2",
        "2.0.M1",
        "2.0rc1",
        "2.0-RC10",
        "2.0",
        "2.0-p1",
        "2.0.1",
    ]
    assert sorted(reversed(tags), key=parse_tag) == tags


@pytest.mark.parametrize(
    ("text", "fixed", "last"),
    [
        ("Shelf before 3.1.1 and Other 1.1.7 and earlier allow it.", ["3.1.1"], ["1.1.7"]),
        ("Shelf before 1.5.7 and 1.6.x before 1.6.7 allows XSS.", ["1.5.7", "1.6.7"], []),
        ("Prior to version 1.27.0-rc1, it leaks.", ["1.27.0-rc1"], []),
        ("Shelf through 2.4 leaks.", [], ["2.4"]),
        ("Shelf 3.2.0 to 3.2.1 and 3.1.0 to 3.1.5 leak.", [], ["3.2.1", "3.1.5"]),
        ("It is patched in 1.9.18 and 2.0.3.", ["1.9.18", "2.0.3"], []),
        ("It has been patched in version(s) 5.2.6, 5.1.7, and 2.9.18.", ["5.2.6", "5.1.7", "2.9.18"], []),
        ("Version 2.26.2 contains a patch.", ["2.26.2"], []),
        (
            "Found in Shelf up to 1.6.1/1.7.4. Upgrading to version 1.8.3 helps.",
            ["1.8.3"],
            ["1.6.1", "1.7.4"],
        ),
        ("Versions >= 1.0, < 1.4.2 leak, as do those <= 0.9.", ["1.4.2"], ["0.9"]),
        ("All versions up to, but not including, 4.2.", ["4.2"], []),
        ("Shelf up to and including `v2.1.0` leaks.", [], ["v2.1.0"]),
        ("Shelf before 4.1.68.Final leaks.", ["4.1.68.Final"], []),
        ("It listens on 127.0.0.1 and speaks HTTP/1.1.", [], []),
    ],
)
def test_roles_in_prose(text, fixed, last):
    found = versions_in(text)
    assert (found["fixed"], found["last"]) == (fixed, last)


@seeded
@given(numbers, st.sampled_from(["", "v", "pkg@", "my-lib-", "LIB_"]), st.sampled_from("._"))
def test_a_version_survives_any_tag_style(parts, prefix, joint):
    styled = parse_tag(prefix + joint.join(map(str, parts)))
    assert styled[1] == parse_tag(".".join(map(str, [*parts, 0])))[1]


@seeded
@given(numbers, numbers)
def test_versions_compare_as_numbers(one, other):
    padded = [[*parts, 0, 0][:4] for parts in (one, other)]
    first, second = (parse_tag(".".join(map(str, parts))) for parts in (one, other))
    assert (first < second) == (padded[0] < padded[1])


@seeded
@given(st.text() | st.text("0123456789._-vrc before,and٣"))
def test_any_text_is_read_and_what_is_found_is_a_version(text):
    parse_tag(text)
    for found in versions_in(text).values():
        assert all(version in text and parse_tag(version) for version in found)


@pytest.mark.parametrize(
    ("text", "fixed", "last"),
    [
        ("Shelf 2.0 through 2.3.x before 2.3.20 leaks.", ["2.3.20"], []),
        ("Shelf 2.0 through 2.3 before 2.3.20 leaks.", ["2.3.20"], []),
        ("Shelf 3.2 before 3.2.14 and 4.0 before 4.0.6 leak.", ["3.2.14", "4.0.6"], []),
        ("Prior to 4.10.15, or 5.0.0 and above prior to 5.2.6, it leaks.", ["4.10.15", "5.2.6"], []),
        ("Versions between 1.0 and 1.4 leak, as do 2.0-2.2.", [], ["1.4", "2.2"]),
        (
            "The fix is in Shelf 2.5.0. We will cherrypick this on Shelf 2.4.2, Shelf 2.3.3.",
            ["2.5.0", "2.4.2", "2.3.3"],
            [],
        ),
        ("Prior to 9.5.48 ELTS, 11.5.37 LTS, and 13.1.1, it leaks.", ["9.5.48", "11.5.37", "13.1.1"], []),
        ("The patch is available starting from 6.3.0-alpha.6.", ["6.3.0-alpha.6"], []),
        ("Versions starting from 0.9.1 are patched.", ["0.9.1"], []),
        ("Upgrade from 1.0 to 1.1.", ["1.1"], []),
        ("Versions before 1.0 are not affected. It was not fixed in 1.2.", [], []),
        ("It is patched in 15.0 RC1, 15.1-rc-1 and 1.1.1za.", ["15.0 RC1", "15.1-rc-1", "1.1.1za"], []),
        ("Shelf prior to v.6.2.3 leaks.", ["v.6.2.3"], []),
        ("Shelf before v252 leaks.", ["v252"], []),
        ("Shelf prior to build92, and less through 653.", ["build92"], ["653"]),
        ("Prior to b3427, it writes up to 64 bytes through 3 layers of the v2 API.", ["b3427"], []),
        ("Shelf before 2018-11-05 and Other up to 20140130.", ["2018-11-05"], ["20140130"]),
        ("Prior to RELEASE.2023-03-20T20-16-18Z, it leaks.", ["2023-03-20T20-16-18Z"], []),
        ("Reported on 2020-01-02. Before v0.0.0-20210101120000-0a1b2c3d4e5f it leaks.", [], []),
        ("Shelf 2.0.1之前版本存在漏洞。", ["2.0.1"], []),
        ("Shelf 2.0.1版本之前和1.9及之前版本存在漏洞。", ["2.0.1"], ["1.9"]),
        ("Shelf 2.0.1以前的版本存在漏洞，请升级到2.0.2。", ["2.0.1", "2.0.2"], []),
        ("Shelf 1.0至1.4版本存在漏洞。", [], ["1.4"]),
        ("Shelf 2.0.1 より前のバージョンには脆弱性があります。", ["2.0.1"], []),
        ("Shelf 2.0.0以前のバージョンには脆弱性があります。", [], ["2.0.0"]),
        ("Shelf 1.0 から 1.4 未満のバージョン", ["1.4"], []),
        ("Shelf 2.0.1 이전 버전에서 취약점이 있습니다.", ["2.0.1"], []),
        ("Уязвимость в Shelf до версии 2.0.1 позволяет читать файлы.", ["2.0.1"], []),
        ("Уязвимость в Shelf до 2.0.0 включительно.", [], ["2.0.0"]),
        ("Shelf vor Version 2.0.1 und Other bis einschließlich 1.9", ["2.0.1"], ["1.9"]),
        ("Shelf versions antérieures à 2.0.1", ["2.0.1"], []),
        ("Shelf en versiones anteriores a la 2.0.1", ["2.0.1"], []),
    ],
)
def test_ranges_numbers_dates_and_other_languages(text, fixed, last):
    found = versions_in(text)
    assert (found["fixed"], found["last"]) == (fixed, last)
    assert all(map(parse_tag, fixed + last))


def test_prose_and_tags_spell_one_version():
    for prose, tag in [
        ("15.0 RC1", "15.0-rc-1"),
        ("build 92", "Build92"),
        ("v.6.2.3", "v6.2.3"),
        ("252", "v252"),
    ]:
        assert parse_tag(prose) == parse_tag(tag)
    assert parse_tag("v252-rc1") < parse_tag("v252") and parse_tag("1.0.2z") < parse_tag(
        "1.0.2za"
    ) < parse_tag("1.0.2zb")


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("From (including) 1.0 up to (excluding) 1.4", {"start": ["1.0"], "fixed": ["1.4"]}),
        ("Versions up to (including) 1.4", {"last": ["1.4"]}),
        ("devel: not-affected (10.40-1)", {}),
        ("Shelf 1.5 is not affected.", {}),
        ("Shelf 1.3 and later are not affected.", {"fixed": ["1.3"]}),
        ("Affected versions: 1.2.3 Patched versions: 1.2.4", {"affected": ["1.2.3"], "fixed": ["1.2.4"]}),
        ("The fix in 1.2.3 was incomplete.", {"affected": ["1.2.3"]}),
        ("A bypass of the patch released in 1.2.", {"affected": ["1.2"]}),
        ("Shelf 1.2 allows IP addresses to be spoofed.", {"affected": ["1.2"]}),
        ("IP address parsing in Shelf 1.2 is wrong.", {"affected": ["1.2"]}),
        ("The patch command in Shelf 2.7.6 crashes.", {"affected": ["2.7.6"]}),
        ("It is fixed in 2.3.18 2.18.2 and 2.20.5.", {"fixed": ["2.3.18", "2.18.2", "2.20.5"]}),
    ],
)
def test_affected_and_fixed_are_not_swapped(text, roles):
    assert {role: found for role, found in versions_in(text).items() if found} == roles
