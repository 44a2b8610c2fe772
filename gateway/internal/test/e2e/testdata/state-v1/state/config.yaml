# Sallyport's configuration; docs/configuration.md lists every key.
# Profiles, ceilings and exceptions are policy data, in the policies folder.
listen: 127.0.0.1:8420
# Containers kept warm.
pool: 4
