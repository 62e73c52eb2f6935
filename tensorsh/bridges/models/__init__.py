"""Whole models from other frameworks, as functions of our named ops."""
