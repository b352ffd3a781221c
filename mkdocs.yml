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
  - Contents: index.md
  - tutorial.md
  - How-to guides:
      - Jobs:
          - connecting.md
          - jobs.md
          - batch-scripts.md
          - long-runs.md
          - inside-a-job.md
          - cluster.md
          - forwarding.md
          - files.md
          - condor-transfer.md
      - Python on a cluster:
          - functions.md
          - executor.md
          - environments.md
          - dask.md
      - Whole studies:
          - campaigns.md
          - campaign-report.md
      - Your own code:
          - blocking.md
          - testing.md
          - migrating.md
          - troubleshooting.md
  - Reference:
      - job-reference.md
      - scheduler-reference.md
      - connection-reference.md
      - signals.md
      - command.md
      - files-reference.md
      - campaign-file.md
      - campaign-reference.md
      - campaign-database.md
      - schedulers.md
      - lsf.md
      - record.md
      - api.md
  - Explanation:
      - promises.md
      - campaign-rules.md
      - performance.md
      - contributing.md
