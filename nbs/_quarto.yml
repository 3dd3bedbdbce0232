# nbdev looks for this file here. The site's settings are in the root _quarto.yml.
project:
  type: website
metadata-files: [../_quarto.yml]
