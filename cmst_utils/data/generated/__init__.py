"""Procedurally generated scenes, for the demo and the tests."""
