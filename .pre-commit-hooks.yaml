- id: tocsin-producers
  name: tocsin producers check
  description: Compare the appends in the application's Python with producers.toml.
  entry: tocsin producers check
  language: python
  # A change to one file can alter what another calls, so the whole tree is read.
  pass_filenames: false
  files: (\.py|(^|/)producers\.toml)$
