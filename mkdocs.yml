site_name: ltss
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials: [improve.md, benchmark.md]
  - Data: [datasets.md, formats.md, imaging.md, measures.md, subsets.md]
  - Training: [training.md, models.md, methods.md, sweeps.md, gpus.md]
  - Using a model: [scoring.md, labelling.md, shipping.md]
  - Measurements: [results.md, performance.md]
  - Reference: [commands.md, settings.md, interface.md, architecture.md, licences.md]
