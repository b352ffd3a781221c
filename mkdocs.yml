site_name: cerulean_async
site_description: Batch jobs on remote clusters from asyncio, over SSH
theme:
  name: material
  font: false
  features: [content.code.copy]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Getting started: index.md
  - connecting.md
  - connection-reference.md
  - jobs.md
  - job-reference.md
  - scheduler-reference.md
  - batch-scripts.md
  - long-runs.md
  - signals.md
  - inside-a-job.md
  - cluster.md
  - forwarding.md
  - files.md
  - environments.md
  - functions.md
  - dask.md
  - Campaigns:
      - campaigns.md
      - campaign-file.md
      - campaign-report.md
      - campaign-database.md
  - command.md
  - blocking.md
  - executor.md
  - testing.md
  - schedulers.md
  - condor-transfer.md
  - lsf.md
  - promises.md
  - record.md
  - performance.md
  - api.md
  - troubleshooting.md
  - migrating.md
  - contributing.md
