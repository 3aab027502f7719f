site_name: keras-disent
site_description: A Keras 3 model zoo for disentangled domain adaptation, with DiCyR and DSR

nav:
  - Home: index.md
  - Zoo: zoo.md
  - Tutorials:
      - Use a checkpoint: tutorials/checkpoint.md
      - Your own data: tutorials/own-data.md
      - Fine-tune: tutorials/fine-tune.md
      - Train from Python: tutorials/python.md
      - Active learning: labelling.md
      - Deploy: deploy.md
      - Monitor: monitoring.md
      - Publish: publish.md
  - Methods and results:
      - DiCyR: methods/dicyr.md
      - DSR: methods/dsr.md
      - DANN: methods/dann.md
      - Backbones: backbones.md
      - Results: results.md
      - Defaults for your data: own-data.md
      - Speed: speed.md
  - Reference:
      - Uncertainty: trust.md
      - Data: data.md
      - Tools: tools.md
      - Hardware: hardware.md
      - Command line: reference/cli.md
      - Python API: reference/api.md
      - Settings and recipes: reference/settings.md
      - Run directories and formats: reference/runs.md
  - Developing:
      - Architecture: architecture.md
      - Extending: extending.md

exclude_docs: |
  /hooks/
  /tables/
not_in_nav: /zoo/

hooks:
  - docs/hooks/commands.py
  - docs/hooks/gallery.py
watch: [keras_disent, zoo]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  icon:
    logo: material/swap-horizontal-bold
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light colours }
extra_css: [stylesheets/site.css]

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.snippets: { base_path: !relative $config_dir, check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false # read the source, and so never import TensorFlow
            filters: ["!^_", "!^(ablations|architecture|resolve|get_coefficient|get_probabilities|.*_terms)$"]
            heading_level: 3
            line_length: 88
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
