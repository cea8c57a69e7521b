"""Cameras, poses and warping. Cameras look along +z, with x right and y down; units are metres."""
