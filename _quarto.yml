# The site. `make docs` renders it into _docs/. Paths are relative to nbs/.
project:
  type: website

execute:
  enabled: false

format:
  html:
    theme:
      light: [cosmo, theme.scss]
      dark: [cosmo, theme.scss, theme-dark.scss]
    respect-user-color-scheme: true
    highlight-style: a11y
    html-math-method: mathml
    html-table-processing: none
    code-overflow: wrap
    toc: true
    grid:
      sidebar-width: 270px
      body-width: 900px
      margin-width: 200px

website:
  title: PatchHolmes
  description: Find the commit that fixed a vulnerability, and learn how it is done.
  page-navigation: true
  search: true
  navbar:
    background: primary
    left:
      - {text: Quick start, href: tutorials/01_quick_start.ipynb}
      - {text: Labs, href: labs/index.qmd}
      - {text: API, href: reference/api.ipynb}
  # A page is listed once, under the first pattern that matches it. The arrows follow this order.
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - {text: Start here, href: index.ipynb}
      - section: The course
        contents: [MAIN_PATH]  # the tables of the front page, in their order
      - section: Further lessons
        contents:
          - {section: Advisories and commits, contents: ["1_corpus/*"]}
          - {section: Retrieval, contents: ["2_retrieve/*"]}
          - {section: Evidence, contents: ["3_evidence/*"]}
          - {section: Selection, contents: ["4_select/*"]}
          - {section: Trust, contents: ["5_trust/*"]}
          - {section: The pipeline, contents: ["6_pipeline/*"]}
          - {section: Experiments, contents: ["7_evaluate/*"]}
          - {section: Widgets and plots, contents: ["8_display/*"]}
      - section: How to
        contents: ["howto/install.qmd", "howto/find.qmd", "howto/*", "labs/index.qmd"]
      - section: Reference
        contents: ["reference/*", "tutorials/*_glossary.ipynb"]
      - section: Measured results
        contents: ["results/*"]
