//! Annalist.
