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
  - Guide:
      - index.md
      - guide/jobs.md
      - guide/data.md
      - guide/augmenting.md
      - guide/mixtures.md
      - guide/several-formats.md
      - guide/resuming.md
      - guide/ranks.md
      - guide/frameworks.md
      - guide/faster.md
      - guide/from-tf-data.md
      - guide/from-dataloader.md
  - Reference:
      - reference/api.md
      - reference/glossary.md
      - reference/cli.md
      - reference/limits.md
      - reference/speed.md
  - Reference for pipelines:
      - reference/elements.md
      - reference/order.md
      - reference/combining.md
      - reference/batching.md
      - reference/augment.md
      - reference/caches.md
      - reference/states.md
      - reference/errors.md
      - reference/workers.md
      - reference/ranks.md
      - reference/adapters.md
      - reference/debugging.md
      - reference/tf-data.md
  - Reference for data:
      - reference/files.md
      - reference/parsing.md
      - reference/folders.md
      - reference/media.md
      - reference/tars.md
      - reference/tables.md
      - reference/text-tables.md
      - reference/tokens.md
      - reference/tfds.md
      - reference/stores.md
  - Internals:
      - reference/formulas.md
      - reference/stored-formats.md
      - reference/architecture.md
