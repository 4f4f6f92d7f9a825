//! Stops a serializer before a deeply nested value overflows the stack.
//!
//! The exact nesting is checked on the bytes, but those exist only afterwards. serde_stacker would
//! do instead, if it also covered newtype variants and options.

use std::cell::Cell;

use serde::ser::{self, Serialize, Serializer};

use super::MAX_NESTING;

/// Options and newtypes are levels to serde though not in the bytes, so this leaves them room.
const LEVELS: usize = 4 * MAX_NESTING;

/// A value, a serializer or a part of one, that knows how deep it is.
pub struct Guarded<'a, T> {
    inner: T,
    level: usize,
    tripped: &'a Cell<bool>,
}

impl<'a, T> Guarded<'a, T> {
    /// Sets `tripped` if serializing `value` fails for its depth.
    pub fn new(value: T, tripped: &'a Cell<bool>) -> Self {
        Self { inner: value, level: 0, tripped }
    }

    #[inline]
    fn below<U>(&self, inner: U) -> Guarded<'a, U> {
        Guarded { inner, level: self.level + 1, tripped: self.tripped }
    }
}

impl<T: Serialize + ?Sized> Serialize for Guarded<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        if self.level > LEVELS {
            self.tripped.set(true);
            return Err(ser::Error::custom("too deep"));
        }
        self.inner.serialize(Guarded { inner, level: self.level, tripped: self.tripped })
    }
}

macro_rules! leaves {
    ($($method:ident($($arg:ident: $Arg:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($arg: $Arg),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($arg),*)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($arg:ident: $Arg:ty),*);)*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($arg: $Arg,)* value: &T) -> Result<S::Ok, S::Error> {
            let value = self.below(value);
            self.inner.$method($($arg,)* &value)
        }
    )*};
}

macro_rules! containers {
    ($($Part:ident = $method:ident($($arg:ident: $Arg:ty),*);)*) => {$(
        type $Part = Guarded<'a, S::$Part>;

        #[inline]
        fn $method(self, $($arg: $Arg),*) -> Result<Self::$Part, S::Error> {
            Ok(Guarded { inner: self.inner.$method($($arg),*)?, level: self.level, tripped: self.tripped })
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Guarded<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    leaves! {
        serialize_i8(v: i8); serialize_i16(v: i16); serialize_i32(v: i32); serialize_i64(v: i64);
        serialize_u8(v: u8); serialize_u16(v: u16); serialize_u32(v: u32); serialize_u64(v: u64);
        serialize_i128(v: i128); serialize_u128(v: u128); serialize_f32(v: f32); serialize_f64(v: f64);
        serialize_bool(v: bool); serialize_char(v: char); serialize_str(v: &str); serialize_bytes(v: &[u8]);
        serialize_none(); serialize_unit(); serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    containers! {
        SerializeSeq = serialize_seq(len: Option<usize>);
        SerializeMap = serialize_map(len: Option<usize>);
        SerializeTuple = serialize_tuple(len: usize);
        SerializeStruct = serialize_struct(name: Name, len: usize);
        SerializeTupleStruct = serialize_tuple_struct(name: Name, len: usize);
        SerializeTupleVariant = serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize);
        SerializeStructVariant = serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize);
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! parts {
    ($($Part:ident: $($method:ident($($name:ident)?)),*;)*) => {$(
        impl<S: ser::$Part> ser::$Part for Guarded<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<(), S::Error> {
                let value = self.below(value);
                self.inner.$method($($name,)? &value)
            })*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key(), serialize_value();
    SerializeTuple: serialize_element();
    SerializeStruct: serialize_field(name);
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStructVariant: serialize_field(name);
}
