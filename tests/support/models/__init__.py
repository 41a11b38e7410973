"""Builders of small source models for tests."""
