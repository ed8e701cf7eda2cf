"""Verified, side-by-side timing of fastconv and its peers.

Modules here import one another relatively. `case`, `suite`, `operation`, `accuracy`, `images` and
`operations` touch only fastconv's public names, so they can be loaded from a checkout and
used on any installed revision.
"""
