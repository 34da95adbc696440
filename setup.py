from setuptools import find_packages, setup

# The presets live in configs/, and are installed as rbi/presets/.
setup(
    packages=[*find_packages(include=["rbi", "rbi.*"]), "rbi.presets"],
    package_dir={"rbi.presets": "configs"},
    package_data={"rbi": ["py.typed"], "rbi.presets": ["*.yaml"]},
)
