//! A real card, through NVIDIA's libraries.
