from hypothesis import HealthCheck, settings

# Seeded, and without deadlines: an example's first call may compile.
settings.register_profile(
    "fastconv",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fastconv")
