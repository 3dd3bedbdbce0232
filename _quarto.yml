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
          - {section: Advisories and commits, contents: ["1_corpus/[0-4]*"]}
          - {section: Retrieval, contents: ["2_retrieve/[0-4]*"]}
          - {section: Evidence, contents: ["3_evidence/[0-4]*"]}
          - {section: Selection, contents: ["4_select/[0-4]*"]}
          - {section: Trust, contents: ["5_trust/[0-4]*"]}
          - {section: The pipeline, contents: ["6_pipeline/[0-4]*"]}
          - {section: Experiments, contents: ["7_evaluate/[0-4]*"]}
      - section: How to
        contents: ["howto/*"]
      - section: Reference
        contents: ["reference/*"]
      - section: Measured results
        contents: ["results/*"]
      - section: Plumbing
        contents:
          - {section: Base, contents: ["0_base/*"]}
          - {section: Corpus, contents: ["1_corpus/*"]}
          - {section: Retrieval, contents: ["2_retrieve/*", "3_evidence/*"]}
          - {section: Selection and trust, contents: ["4_select/*", "5_trust/*", "6_pipeline/*"]}
          - {section: Experiments, contents: ["7_evaluate/*"]}
          - {section: Display, contents: ["8_display/*"]}
          - {section: Command line, contents: ["9_cli/*"]}
      - "**/*"
