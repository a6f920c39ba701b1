site_name: surefit
site_dir: build/manual
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [manual.css]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Shared parameters are filled into docstrings at import.
            force_inspection: true
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_", "!_request$", "!metadata_routing", "!^[gs]et_(params|output)$"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Start: [choosing.md, jobs.md, coming-from.md, auto.md, report.md, command-line.md]
  - Data: [tables.md, formulas.md, text.md, model-files.md]
  - Models:
      [linear-models.md, inference.md, penalties.md, boosting.md, trees.md, kernels.md,
       generative.md, unsupervised.md]
  - Trust: [checks.md, drift.md, decisions.md]
  - Scale: [large-data.md, one-pass.md, gpu.md]
  - About: [performance.md, gallery.md, architecture.md, internals.md, reference.md]
