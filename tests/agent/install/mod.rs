//! Installing, and knowing that it works.
