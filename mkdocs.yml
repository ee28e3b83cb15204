site_name: bayesmean
site_description: The mean of many noisy curves, with a band you can trust
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - Guide:
      - Data: data.md
      - Means and bands: bands.md
      - Groups and covariates: groups.md
      - Counts, yes/no readings and outliers: families.md
      - Single curves and checks: single-curves.md
      - Clusters and surveys: nested.md
      - Sampling with PyMC: sampling.md
      - Your own models: own-models.md
      - Planning a study: planning.md
      - Surfaces: surfaces.md
      - Large data: large-data.md
      - Saving: saving.md
      - From mgcv, fdapace or scikit-fda: coming-from.md
  - Reference:
      - The model: model.md
      - API: api.md
      - Coverage: coverage.md
      - Speed: speed.md
      - Limits: limits.md
  - Contributing: contributing.md
