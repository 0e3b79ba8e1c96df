site_name: khop
site_dir: build/manual
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/manual.py]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Many operators are made at import, where no reader of the source finds them.
            force_inspection: true
            extensions: ["tools/manual.py:Tidy"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
nav:
  - Home: index.md
  - Start:
      - install.md
      - tutorial-dgl.md
      - tutorial-tables.md
      - tutorial-model.md
      - examples.md
      - glossary.md
  - From DGL:
      - moving-from-dgl.md
      - projects.md
      - graphstorm.md
  - Predictions:
      - predictions.md
      - databases.md
      - command-line.md
  - Graphs:
      - graphs.md
      - message-passing.md
      - transforms.md
  - Layers and models:
      - layers.md
      - attention.md
      - modules.md
      - models.md
      - export.md
  - Training at scale:
      - minibatches.md
      - graphbolt.md
      - large-graphs.md
      - gpu.md
      - partitions.md
      - clusters.md
      - cooperative.md
  - Data:
      - tables.md
      - datasets.md
      - files.md
  - Inside:
      - performance.md
      - kernels.md
      - architecture.md
