site_name: pdectrl
site_description: Optimal control of PDEs, from one weak form
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built pages open from disk

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Gallery: gallery.md
  - Topics:
      - Declaring: declaring.md
      - Meshes and spaces: meshes.md
      - Wavelets: wavelets.md
      - Solving: solving.md
      - Linear problems: linear.md
      - Environments: environments.md
      - Learning: learning.md
      - Other tools: other-tools.md
      - Pictures: pictures.md
      - Files: files.md
      - Many runs: many-runs.md
      - Command line: command-line.md
  - Coming from:
      - FEniCS: from-fenics.md
      - RL suites: from-rl.md
  - Reference:
      - API: api.md
      - Results: results.md
      - Speed: speed.md
      - Architecture: architecture.md
      - Limits and licences: limits.md
