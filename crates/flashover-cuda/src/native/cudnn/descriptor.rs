//! cuDNN's backend API has one kind of object: a descriptor, whose attributes are set once.

use std::ffi::c_void;
use std::ptr;

use super::handle::{Handle, check};
use crate::Result;
use crate::native::api::cudnn::{
    self as sys, cudnnBackendAttributeName_t as Attribute,
    cudnnBackendAttributeType_t as ValueType, cudnnBackendDescriptor_t as Raw,
    cudnnBackendDescriptorType_t as Kind,
};

/// The value of an attribute.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Bool(bool),
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    /// A member of the C enum that the type names.
    Enum(ValueType, u32),
    Text(&'a str),
    Pointers(&'a [u64]),
    Handle(&'a Handle),
    One(&'a Descriptor),
    Many(&'a [Descriptor]),
}

impl Value<'_> {
    /// Its type, its length and its first element, which is valid while `self` stays in place.
    fn parts(&self) -> (ValueType, usize, *const c_void) {
        use ValueType::*;
        fn many<T>(of: ValueType, values: &[T]) -> (ValueType, usize, *const c_void) {
            (of, values.len(), values.as_ptr().cast())
        }
        fn one<T>(of: ValueType, value: &T) -> (ValueType, usize, *const c_void) {
            many(of, std::slice::from_ref(value))
        }
        match self {
            Self::Bool(value) => one(CUDNN_TYPE_BOOLEAN, value),
            Self::Int(value) => one(CUDNN_TYPE_INT64, value),
            Self::Ints(values) => many(CUDNN_TYPE_INT64, values),
            Self::Float(value) => one(CUDNN_TYPE_FLOAT, value),
            Self::Enum(of, value) => one(*of, value),
            Self::Text(text) => many(CUDNN_TYPE_CHAR, text.as_bytes()),
            Self::Pointers(values) => many(CUDNN_TYPE_VOID_PTR, values),
            Self::Handle(handle) => one(CUDNN_TYPE_HANDLE, *handle),
            Self::One(descriptor) => one(CUDNN_TYPE_BACKEND_DESCRIPTOR, *descriptor),
            Self::Many(descriptors) => many(CUDNN_TYPE_BACKEND_DESCRIPTOR, descriptors),
        }
    }
}

/// Whoever names it in another descriptor must keep it for as long as that one is used.
#[repr(transparent)]
pub(super) struct Descriptor(Raw);

impl Descriptor {
    /// A finalized descriptor.
    pub fn new(kind: Kind, attributes: &[(Attribute, Value)]) -> Result<Self> {
        let this = Self::empty(kind)?;
        for (name, value) in attributes {
            let (of, len, first) = value.parts();
            // SAFETY: `first` points to `len` values of the type `of`, which cuDNN copies.
            let status =
                unsafe { sys::cudnnBackendSetAttribute(this.0, *name, of, len as i64, first) };
            check(status, format_args!("cudnnBackendSetAttribute({name:?})"))?;
        }
        // SAFETY: the descriptor is live, and so are those that it names.
        let status = unsafe { sys::cudnnBackendFinalize(this.0) };
        check(status, format_args!("cudnnBackendFinalize({kind:?})"))?;
        Ok(this)
    }

    fn empty(kind: Kind) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` has room for the result.
        let status = unsafe { sys::cudnnBackendCreateDescriptor(kind, &mut raw) };
        check(
            status,
            format_args!("cudnnBackendCreateDescriptor({kind:?})"),
        )?;
        Ok(Self(raw))
    }

    pub fn raw(&self) -> Raw {
        self.0
    }

    /// Fills the start of `into` and returns how many values there are. It may be empty.
    ///
    /// # Safety
    /// `T` is what cuDNN writes for the type `of`.
    unsafe fn read<T>(&self, name: Attribute, of: ValueType, into: &mut [T]) -> Result<usize> {
        let mut count = 0;
        let (len, first) = match into.len() {
            0 => (0, ptr::null_mut()),
            len => (len as i64, into.as_mut_ptr().cast()),
        };
        // SAFETY: `first` has room for `len` values of the type `of`.
        let status =
            unsafe { sys::cudnnBackendGetAttribute(self.0, name, of, len, &mut count, first) };
        check(status, format_args!("cudnnBackendGetAttribute({name:?})"))?;
        Ok(count.max(0) as usize)
    }

    /// An attribute that is one integer.
    pub fn int(&self, name: Attribute) -> Result<i64> {
        let mut value = [0_i64];
        // SAFETY: the types agree.
        unsafe { self.read(name, ValueType::CUDNN_TYPE_INT64, &mut value) }?;
        Ok(value[0])
    }

    /// An engine's numerical and behavioural notes, as numbers, since new versions add more.
    pub fn notes(&self) -> Result<[Vec<u32>; 2]> {
        let read = |name, of| {
            let mut notes = vec![0_u32; 64];
            // SAFETY: both kinds of note are C enums.
            let count = unsafe { self.read(name, of, &mut notes) }?;
            notes.truncate(count);
            Ok(notes)
        };
        Ok([
            read(
                Attribute::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                ValueType::CUDNN_TYPE_NUMERICAL_NOTE,
            )?,
            read(
                Attribute::CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                ValueType::CUDNN_TYPE_BEHAVIOR_NOTE,
            )?,
        ])
    }

    /// How many descriptors an attribute holds, at most.
    pub fn count(&self, name: Attribute) -> Result<usize> {
        // SAFETY: nothing is written.
        unsafe { self.read::<Self>(name, ValueType::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut []) }
    }

    /// Copies of an attribute's descriptors, up to `limit` of them.
    pub fn children(&self, name: Attribute, kind: Kind, limit: usize) -> Result<Vec<Self>> {
        let mut all = ((0..limit).map(|_| Self::empty(kind))).collect::<Result<Vec<_>>>()?;
        // SAFETY: `Self` is a bare descriptor, and cuDNN fills those that it is given.
        let count = unsafe { self.read(name, ValueType::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut all) }?;
        all.truncate(count);
        Ok(all)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { sys::cudnnBackendDestroyDescriptor(self.0) };
    }
}
