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
      - {text: API, href: reference/api.qmd}
  # A page is listed once, under the first pattern that matches it.
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - {text: Start here, href: index.ipynb}
      - section: Tutorials
        contents: ["tutorials/*"]
      - section: Core course
        contents:
          - "2_retrieve/*_time_rank.ipynb"
          - "2_retrieve/*_truncation.ipynb"
          - "2_retrieve/*_fusion.ipynb"
          - "4_select/*_priority.ipynb"
          - "4_select/0*_agent.ipynb"
          - "7_evaluate/*_metrics.ipynb"
      - section: Labs
        contents: ["labs/index.qmd", "labs/*"]
      - section: Advanced lessons
        contents:
          - {section: Advisories and commits, contents: ["1_corpus/*"]}
          - {section: Retrieval, contents: ["2_retrieve/*"]}
          - {section: Evidence, contents: ["3_evidence/*"]}
          - {section: Selection, contents: ["4_select/*"]}
          - {section: Trust, contents: ["5_trust/*"]}
          - {section: The pipeline, contents: ["6_pipeline/*"]}
          - {section: Experiments, contents: ["7_evaluate/*"]}
      - section: How to
        contents: ["howto/*"]
      - section: Reference
        contents: ["reference/*"]
      - section: Measured results
        contents: ["results/*"]
      - section: Internals
        contents:
          - {section: Base, contents: ["0_base/*", "internals/base/*"]}
          - {section: Histories, contents: ["internals/history/*"]}
          - {section: Advisories, contents: ["internals/advisories/*"]}
          - {section: Models, contents: ["internals/models/*"]}
          - {section: Retrieval, contents: ["internals/retrieve/*", "internals/evidence/*"]}
          - {section: Selection and trust, contents: ["internals/select/*", "internals/trust/*", "internals/pipeline/*"]}
          - {section: Runs, contents: ["internals/runs/*", "internals/evaluate/*"]}
          - {section: Display, contents: ["8_display/*", "internals/display/*", "internals/workbench/*"]}
          - {section: Command line, contents: ["internals/cli/*"]}
      - "**/*"
