site_name: mia
site_dir: build/site
hooks: [docs/tools/site.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: mkdocs
  color_mode: auto

markdown_extensions:
  - toc:
      permalink: true

nav:
  - Start: README.md
  - The ideas: docs/ideas.md
  - Tutorials:
      - docs/tutorials/plug-in.md
      - docs/tutorials/own-photos.md
      - docs/tutorials/guiding-schemes.md
  - Guides:
      - docs/using.md
      - docs/locating.md
      - docs/sharing.md
      - docs/plug-in.md
      - docs/pretrained.md
      - docs/data.md
      - docs/formats.md
      - docs/extractors.md
      - docs/concepts.md
      - docs/models.md
      - docs/training.md
      - docs/gpus.md
      - docs/vqa.md
      - docs/languages.md
      - docs/scores.md
      - docs/spice-and-bias.md
      - docs/experiments.md
      - docs/reproducing.md
  - Measurements:
      - docs/results.md
      - docs/speed.md
      - mia/ready/coco-captions/README.md
      - mia/ready/coco-vqa/README.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/keys.md
      - docs/reference/python.md
      - docs/api.md
      - docs/licences.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
