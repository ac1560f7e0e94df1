site_name: plait
site_description: Feeds training loops from several datasets at once.
use_directory_urls: false
theme:
  name: readthedocs
markdown_extensions:
  - tables
  - toc
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_bases: false
            members_order: source
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            extensions:
              - scripts/docstring_examples.py
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Getting started: index.md
  - Jobs:
      - jobs/semi-supervised.md
      - jobs/mixup.md
      - jobs/padded-dicts.md
      - jobs/pairs.md
      - jobs/generators.md
      - jobs/mixtures.md
      - jobs/language-model.md
      - jobs/several-formats.md
      - jobs/episodes.md
  - Pipelines:
      - order.md
      - resume.md
      - errors.md
      - workers.md
      - frameworks.md
      - porting.md
      - debugging.md
  - Data:
      - files.md
      - folders.md
      - tars.md
      - tables.md
      - text-tables.md
      - tokens.md
      - tfds.md
      - parsing.md
      - media.md
      - augment.md
      - stored-formats.md
      - cli.md
  - Speed and scale:
      - speed.md
      - ranks.md
      - scale.md
  - Reference:
      - api.md
      - limits.md
      - architecture.md
