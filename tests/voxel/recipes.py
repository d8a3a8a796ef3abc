from dataclasses import is_dataclass, replace

from recon.voxel.recipe import Recipe


def voxel_recipe(base=None, **constants):
    """Sets each constant in the part that has it."""
    recipe = base or Recipe()
    for name, value in constants.items():
        if hasattr(recipe, name):
            recipe = replace(recipe, **{name: value})
        else:
            (key,) = (key for key, part in vars(recipe).items() if is_dataclass(part) and hasattr(part, name))
            recipe = replace(recipe, **{key: replace(getattr(recipe, key), **{name: value})})
    return recipe
