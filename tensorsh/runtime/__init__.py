"""The interpreters of named ops, and how a call reaches one."""
