//! Hosted control planes.
