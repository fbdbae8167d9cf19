//! As much of Python's pickle, in protocols 2 to 5, as CIFAR's files use.
//!
//! Nothing is run: a call stands for its arguments, and an object for its state. Values refer to
//! each other by number and are never copied, so no nesting or sharing makes a small file costly.
//! `serde-pickle` recurses into the one and expands the other.

use std::borrow::Cow;
use std::collections::HashMap;

/// Four times as many as CIFAR-100 has once Python 3 has saved it again.
const MAX_INSTRUCTIONS: usize = 2_000_000;
const STOP: u8 = b'.';

/// A value's place in its [`Pickle`].
pub(super) type Id = usize;

enum Value<'a> {
    Integer(i64),
    Bool(bool),
    /// Bytes, or text in UTF-8.
    String(&'a [u8]),
    /// Bytes as protocol 2 has them: text with a character for each.
    Latin1(&'a [u8]),
    /// A list, a tuple, or a dictionary's keys and values in turn.
    Items(Vec<Id>),
    Other,
}

#[derive(Default)]
pub(super) struct Pickle<'a> {
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    rest: &'a [u8],
}

impl<'a> Pickle<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, &'static str> {
        let mut pickle = Self {
            rest: file,
            ..Self::default()
        };
        for _ in 0..MAX_INSTRUCTIONS {
            match pickle.rest.split_off_first() {
                Some(&STOP) => return Ok(pickle),
                Some(&code) if pickle.follow(code).is_some() => {}
                _ => return Err("it is not a whole pickle of plain data, in protocol 2 to 5"),
            }
        }
        Err("its pickle is longer than any of CIFAR")
    }

    /// What the outermost dictionary has under the ASCII `key`, be that text or bytes.
    pub fn entry(&self, key: &str) -> Option<Id> {
        let mut entries = self.items(*self.stack.last()?)?.as_chunks().0.iter();
        entries.find_map(|&[name, value]| self.is(name, key).then_some(value))
    }

    pub fn items(&self, id: Id) -> Option<&[Id]> {
        match &self.values[id] {
            Value::Items(items) => Some(items),
            _ => None,
        }
    }

    pub fn integer(&self, id: Id) -> Option<i64> {
        match self.values[id] {
            Value::Integer(integer) => Some(integer),
            _ => None,
        }
    }

    pub fn bytes(&self, id: Id) -> Option<Cow<'a, [u8]>> {
        match self.values[id] {
            Value::String(bytes) => Some(bytes.into()),
            Value::Latin1(text) => {
                let letters = str::from_utf8(text).ok()?.chars();
                letters.map(|letter| letter.try_into().ok()).collect()
            }
            _ => None,
        }
    }

    /// The bytes of a NumPy array, if it is row-major.
    pub fn array(&self, id: Id) -> Option<Cow<'a, [u8]>> {
        match *self.items(id)? {
            [_version, _shape, _type, is_fortran, bytes]
                if matches!(self.values[is_fortran], Value::Bool(false)) =>
            {
                self.bytes(bytes)
            }
            // In protocol 5.
            [bytes, _type, _shape, order, ..] if self.is(order, "C") => self.bytes(bytes),
            _ => None,
        }
    }

    fn is(&self, id: Id, ascii: &str) -> bool {
        matches!(self.values[id], Value::String(own) | Value::Latin1(own) if own == ascii.as_bytes())
    }

    /// Carries out one instruction. The comments give their names in Python's `pickletools`.
    fn follow(&mut self, code: u8) -> Option<()> {
        match code {
            0x80 => _ = self.take(1)?, // PROTO
            0x95 => _ = self.take(8)?, // FRAME
            0x98 => {}                 // READONLY_BUFFER
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let key = match code {
                    b'q' => self.number(1)?, // BINPUT
                    b'r' => self.number(4)?, // LONG_BINPUT
                    _ => self.memo.len(),    // MEMOIZE
                };
                self.memo.insert(key, *self.stack.last()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }
            b'a' => self.append(self.stack.len().checked_sub(1)?)?, // APPEND
            b's' => self.append(self.stack.len().checked_sub(2)?)?, // SETITEM
            // APPENDS, SETITEMS
            b'e' | b'u' => {
                let start = self.marks.pop()?;
                self.append(start)?;
            }
            // REDUCE, BUILD
            b'R' | b'b' => {
                let arguments = self.stack.pop()?;
                *self.stack.last_mut()? = self.result_of_call(arguments);
            }
            _ => {
                let value = self.value(code)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Some(())
    }

    /// What an instruction that makes a value makes.
    fn value(&mut self, code: u8) -> Option<Value<'a>> {
        Some(match code {
            b'K' => Value::Integer(self.number(1)? as i64), // BININT1
            b'M' => Value::Integer(self.number(2)? as i64), // BININT2
            b'J' => Value::Integer((self.number(4)? as i32).into()), // BININT
            0x88 | 0x89 => Value::Bool(code == 0x88),       // NEWTRUE, NEWFALSE
            // Python 2's strings, bytes and text, each after a length of 1, 4 or 8 bytes.
            b'U' | b'C' | 0x8c => Value::String(self.counted(1)?),
            b'T' | b'B' | b'X' => Value::String(self.counted(4)?),
            0x96 | 0x8e | 0x8d => Value::String(self.counted(8)?),
            b']' | b'}' | b')' => Value::Items(Vec::new()),
            // TUPLE1 to TUPLE3
            0x85..=0x87 => {
                let start = self.stack.len().checked_sub((code - 0x84).into())?;
                Value::Items(self.pop_from(start)?)
            }
            // TUPLE
            b't' => {
                let start = self.marks.pop()?;
                Value::Items(self.pop_from(start)?)
            }
            _ => self.pass_over(code).map(|()| Value::Other)?,
        })
    }

    fn pass_over(&mut self, code: u8) -> Option<()> {
        match code {
            b'N' => {}                                                   // NONE
            b'G' => _ = self.take(8)?,                                   // BINFLOAT
            0x8a => _ = self.counted(1)?,                                // LONG1
            0x93 => _ = self.pop_from(self.stack.len().checked_sub(2)?), // STACK_GLOBAL
            // GLOBAL, with a line for the module and one for the name.
            b'c' => _ = self.take(memchr::memchr_iter(b'\n', self.rest).nth(1)? + 1),
            _ => return None,
        }
        Some(())
    }

    fn result_of_call(&mut self, arguments: Id) -> Id {
        if let Some(&[text, encoding]) = self.items(arguments)
            && self.is(encoding, "latin1")
            && let Value::String(text) = self.values[text]
        {
            self.values.push(Value::Latin1(text));
            return self.values.len() - 1;
        }
        arguments
    }

    /// Moves the stack from `start` on into the list or dictionary below it.
    fn append(&mut self, start: usize) -> Option<()> {
        let more = self.pop_from(start)?;
        let Value::Items(items) = &mut self.values[*self.stack.last()?] else {
            return None;
        };
        items.extend(more);
        Some(())
    }

    fn pop_from(&mut self, start: usize) -> Option<Vec<Id>> {
        (start <= self.stack.len()).then(|| self.stack.drain(start..).collect())
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    /// A little-endian number of `len` bytes.
    fn number(&mut self, len: usize) -> Option<usize> {
        let bytes = self.take(len)?.iter();
        Some(bytes.rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// The bytes after their count, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let len = self.number(width)?;
        self.take(len)
    }
}
