# The site of the manual, which `make docs` builds with Zensical.
site_name: Swif
site_dir: build/site
# Its links then also work when it is opened as files. Search needs a web server.
use_directory_urls: false
exclude_docs: "*.py"
theme:
  # Otherwise each page asks another host for its fonts.
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
nav:
  - index.md
  - start.md
  - Tutorials: [tutorials/campaign.md, tutorials/task.md, tutorials/wdl.md, tutorials/server.md]
  - stuck.md
  - Using Swif: [concepts.md, swif2.md, jsub.md, results.md, healing.md, notifications.md, dashboard.md]
  - Pipelines: [pipelines.md, task-files.md, scriptlets.md, catalog.md]
  - WDL: [wdl.md, containers.md, cromwell.md]
  - Sites: [sites.md, slurm.md, bundles.md, centres.md, remote.md, logins.md, htcondor.md, pools.md]
  - Data: [data.md, disks.md, globus.md, tape.md]
  - Running a server: [operations.md, production.md, accounts.md, isolation.md, audit.md]
  - Reference:
      - reference/swif2.md
      - reference/pipeline.md
      - reference/datacat.md
      - reference/swifsite.md
      - reference/environment.md
      - reference/sites-file.md
      - api.md
      - python.md
      - compatibility.md
      - glossary.md
  - The code: [architecture.md, benchmarks.md]
