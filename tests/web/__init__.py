"""Makes this directory a package, so that the servers of its `package` fixtures stop when its tests end."""
