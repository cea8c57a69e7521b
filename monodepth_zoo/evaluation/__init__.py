"""Metrics, protocols and the noisy-pose benchmark."""
