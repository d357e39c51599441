"""The recipe, the registries of methods and backbones, the papers' presets and the planner."""
