# For "regal lint". The gateway does not read this file.
rules:
  idiomatic:
    directory-package-mismatch:
      # A rule's file may lie anywhere in the folder.
      level: ignore
  imports:
    # Regal does not see data files. "sallyport policy check" finds a reference to data that is not there.
    unresolved-import:
      level: ignore
    unresolved-reference:
      level: ignore
