//! Python's pickle, in its binary protocols 1 to 5, as a graph of plain values.
//!
//! Nothing is imported or called: a call becomes an [`Object`] that records it. Values refer to each
//! other by number and are never copied, so no nesting, sharing or cycle makes parsing costly.

use std::io::{self, BufRead, Read};

use super::Result;

const MAX_INSTRUCTIONS: usize = 16_000_000;
const MAX_VALUES: usize = 4_000_000;
/// No key is longer. What is, such as a NumPy array's bytes, is passed over.
const MAX_TEXT: u64 = 4096;
/// None of PyTorch's own names is longer.
const MAX_NAME: usize = 64;

/// A value's place in its [`Pickle`].
pub(super) type Id = u32;

/// All values that are [`Value::Other`] share this place.
const OTHER: Id = 0;

pub(super) enum Value {
    /// `None`, a float, or an integer or text too long to be of use.
    Other,
    /// Also `False` and `True`, as 0 and 1.
    Int(i64),
    /// Also bytes, and the dotted name of a class or function.
    Text(Box<str>),
    /// A list, a tuple or a set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Object(Box<Object>),
    /// A reference to something outside the pickle, such as a storage.
    Persistent(Id),
}

/// What calling a class or function would give.
#[derive(Default)]
pub(super) struct Object {
    pub callable: Id,
    pub arguments: Id,
    /// What `__setstate__` would get: mostly a dictionary of attributes.
    pub state: Id,
    /// Keys and values in turn, if it is a kind of dictionary.
    pub entries: Vec<Id>,
    /// Its items, if it is a kind of list.
    pub items: Vec<Id>,
}

pub(super) struct Pickle {
    values: Vec<Value>,
    pub root: Id,
}

impl Pickle {
    /// Parses one pickle, and leaves `input` just after it.
    pub fn parse(input: &mut dyn BufRead) -> Result<Self> {
        let mut parser = Parser {
            input,
            values: vec![Value::Other],
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
        };
        for _ in 0..MAX_INSTRUCTIONS {
            match parser.number(1)? as u8 {
                b'.' => {
                    let root = parser.pop()?;
                    let values = parser.values;
                    return Ok(Self { values, root });
                }
                code => parser.follow(code)?,
            }
        }
        Err(format!("its pickle has more than {MAX_INSTRUCTIONS} instructions").into())
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    pub fn get(&self, id: Id) -> &Value {
        &self.values[id as usize]
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        match self.get(id) {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Text that is short enough to be one of PyTorch's names, and so is cheap to search.
    pub fn name(&self, id: Id) -> Option<&str> {
        self.text(id).filter(|text| text.len() <= MAX_NAME)
    }

    /// An integer that is not negative.
    pub fn count(&self, id: Id) -> Option<u64> {
        match *self.get(id) {
            Value::Int(int) => int.try_into().ok(),
            _ => None,
        }
    }

    /// Text or an integer, as text.
    pub fn key(&self, id: Id) -> Option<String> {
        match self.get(id) {
            Value::Text(text) => Some(text.to_string()),
            Value::Int(int) => Some(int.to_string()),
            _ => None,
        }
    }

    /// The items of a list, or of an object made from one, such as a `set` or a `torch.Size`.
    /// Anything else has none.
    pub fn list(&self, id: Id) -> &[Id] {
        let plain = |id| match self.get(id) {
            Value::List(items) => &items[..],
            _ => &[],
        };
        match self.get(id) {
            Value::Object(object) => match *plain(object.arguments) {
                [items] => plain(items),
                _ => &[],
            },
            _ => plain(id),
        }
    }

    /// The keys and values of any kind of dictionary. Anything else has none.
    pub fn dict(&self, id: Id) -> impl Iterator<Item = [Id; 2]> {
        let (entries, pairs) = match self.get(id) {
            Value::Dict(entries) => (&entries[..], &[][..]),
            // Python 2 gives an `OrderedDict` a list of pairs as its argument.
            Value::Object(object) => (&object.entries[..], self.list(id)),
            _ => (&[][..], &[][..]),
        };
        let pairs = (pairs.iter()).map_while(|&pair| self.list(pair).try_into().ok());
        entries.as_chunks().0.iter().copied().chain(pairs)
    }

    /// What a dictionary has under `key`.
    pub fn entry(&self, dict: Id, key: &str) -> Option<Id> {
        let mut entries = self.dict(dict);
        entries.find_map(|[name, value]| (self.text(name) == Some(key)).then_some(value))
    }
}

struct Parser<'a> {
    input: &'a mut dyn BufRead,
    values: Vec<Value>,
    stack: Vec<Id>,
    /// The height of the stack at each open MARK.
    marks: Vec<u32>,
    memo: Vec<Id>,
}

const DAMAGED: &str = "its pickle is damaged";
const CUT_SHORT: &str = "it is cut short";

impl Parser<'_> {
    /// Carries out an instruction. The comments give the names in Python's `pickletools`.
    fn follow(&mut self, code: u8) -> Result<()> {
        match code {
            0x80 => _ = self.number(1)?,                          // PROTO
            0x95 => _ = self.number(8)?,                          // FRAME
            0x98 => {}                                            // READONLY_BUFFER
            b'(' => self.marks.push(self.stack.len() as u32),     // MARK
            b'0' => _ = self.pop()?,                              // POP
            b'1' => _ = self.pop_to_mark()?,                      // POP_MARK
            b'2' => self.stack.push(self.top()?),                 // DUP
            b'q' => self.number(1).and_then(|n| self.put(n))?,    // BINPUT
            b'r' => self.number(4).and_then(|n| self.put(n))?,    // LONG_BINPUT
            0x94 => self.put(self.memo.len() as u64)?,            // MEMOIZE
            b'h' => self.number(1).and_then(|n| self.recall(n))?, // BINGET
            b'j' => self.number(4).and_then(|n| self.recall(n))?, // LONG_BINGET
            // APPEND, APPENDS, ADDITEMS; SETITEM, SETITEMS
            b'a' | b'e' | 0x90 | b's' | b'u' => {
                let more = match code {
                    b'a' => self.pop_last(1)?,
                    b's' => self.pop_last(2)?,
                    _ => self.pop_to_mark()?,
                };
                let top = self.top()? as usize;
                match (&mut self.values[top], matches!(code, b's' | b'u')) {
                    (Value::List(ids), false) | (Value::Dict(ids), true) => ids.extend(more),
                    (Value::Object(object), false) => object.items.extend(more),
                    (Value::Object(object), true) => object.entries.extend(more),
                    _ => return Err(DAMAGED.into()),
                }
            }
            // BUILD
            b'b' => {
                let (state, top) = (self.pop()?, self.top()? as usize);
                if let Value::Object(object) = &mut self.values[top] {
                    object.state = state;
                }
            }
            _ => {
                let value = self.value(code)?;
                let id = self.add(value)?;
                self.stack.push(id);
            }
        }
        Ok(())
    }

    /// Carries out an instruction that makes a value.
    fn value(&mut self, code: u8) -> Result<Value> {
        Ok(match code {
            b'N' | 0x97 => Value::Other,                         // NONE, NEXT_BUFFER
            b'G' => self.number(8).map(|_| Value::Other)?,       // BINFLOAT
            0x88 | 0x89 => Value::Int((code == 0x88).into()),    // NEWTRUE, NEWFALSE
            b'K' => Value::Int(self.number(1)? as i64),          // BININT1
            b'M' => Value::Int(self.number(2)? as i64),          // BININT2
            b'J' => Value::Int((self.number(4)? as i32).into()), // BININT
            // INT, LONG
            b'I' | b'L' => {
                (self.line()?.trim_end_matches('L').parse()).map_or(Value::Other, Value::Int)
            }
            0x8a => self.long(1)?, // LONG1
            0x8b => self.long(4)?, // LONG4
            // Python 2's strings, bytes and text, each after a length of 1, 4 or 8 bytes.
            b'U' | b'C' | 0x8c => self.text(1)?,
            b'T' | b'B' | b'X' => self.text(4)?,
            0x96 | 0x8e | 0x8d => self.text(8)?,
            b']' | b')' | 0x8f => Value::List(Vec::new()), // EMPTY_LIST, _TUPLE, _SET
            b'l' | b't' | 0x91 => Value::List(self.pop_to_mark()?), // LIST, TUPLE, FROZENSET
            0x85..=0x87 => Value::List(self.pop_last((code - 0x84).into())?), // TUPLE1 to 3
            b'}' => Value::Dict(Vec::new()),               // EMPTY_DICT
            b'd' => Value::Dict(self.pop_to_mark()?),      // DICT
            b'Q' => Value::Persistent(self.pop()?),        // BINPERSID
            // GLOBAL
            b'c' => Value::Text(format!("{}.{}", self.line()?, self.line()?).into()),
            // STACK_GLOBAL
            0x93 => {
                let [name, module] = [self.pop()?, self.pop()?].map(|id| &self.values[id as usize]);
                match (module, name) {
                    // Only PyTorch's names matter, and each copy would take memory.
                    (Value::Text(module), Value::Text(name))
                        if module.len() + name.len() < MAX_NAME =>
                    {
                        Value::Text(format!("{module}.{name}").into())
                    }
                    _ => Value::Other,
                }
            }
            // EXT1, EXT2, EXT4: a class by its number.
            0x82..=0x84 => self.number(1 << (code - 0x82)).map(|_| Value::Other)?,
            // REDUCE, NEWOBJ, and NEWOBJ_EX, which has keyword arguments too.
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_last(if code == 0x92 { 3 } else { 2 })?;
                object(call[0], call[1])
            }
            // OBJ: an instance of one of Python 2's old classes.
            b'o' => object(*self.pop_to_mark()?.first().ok_or(DAMAGED)?, OTHER),
            _ => return Err("it is no pickle, or a damaged one".into()),
        })
    }

    fn add(&mut self, value: Value) -> Result<Id> {
        if matches!(value, Value::Other) {
            return Ok(OTHER);
        }
        if self.values.len() > MAX_VALUES {
            return Err(too_many_values());
        }
        self.values.push(value);
        Ok(self.values.len() as Id - 1)
    }

    fn put(&mut self, key: u64) -> Result<()> {
        if key > MAX_VALUES as u64 {
            return Err(too_many_values());
        }
        let key = key as usize;
        self.memo.resize(self.memo.len().max(key + 1), OTHER);
        self.memo[key] = self.top()?;
        Ok(())
    }

    fn recall(&mut self, key: u64) -> Result<()> {
        let id = *self.memo.get(key as usize).ok_or(DAMAGED)?;
        self.stack.push(id);
        Ok(())
    }

    fn top(&self) -> Result<Id> {
        Ok(*self.stack.last().ok_or(DAMAGED)?)
    }

    fn pop(&mut self) -> Result<Id> {
        Ok(self.stack.pop().ok_or(DAMAGED)?)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or(DAMAGED)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let start = self.marks.pop().ok_or(DAMAGED)? as usize;
        self.pop_last(self.stack.len().checked_sub(start).ok_or(DAMAGED)?)
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        read_number(self.input, width)
    }

    /// A signed integer after its length, which takes `width` bytes.
    fn long(&mut self, width: usize) -> Result<Value> {
        Ok(match self.number(width)? {
            0 => Value::Int(0),
            len @ 1..=8 => {
                let unused = 64 - 8 * len;
                Value::Int((self.number(len as usize)? << unused) as i64 >> unused)
            }
            len => self.skip(len)?,
        })
    }

    /// Text after its length, which takes `width` bytes.
    fn text(&mut self, width: usize) -> Result<Value> {
        let len = self.number(width)?;
        if len > MAX_TEXT {
            return self.skip(len);
        }
        let mut bytes = vec![0; len as usize];
        self.input.read_exact(&mut bytes).map_err(explain)?;
        Ok(Value::Text(String::from_utf8_lossy(&bytes).into()))
    }

    fn skip(&mut self, len: u64) -> Result<Value> {
        match io::copy(&mut Read::take(&mut self.input, len), &mut io::sink())? == len {
            true => Ok(Value::Other),
            false => Err(CUT_SHORT.into()),
        }
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        Read::take(&mut self.input, MAX_TEXT).read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\n").ok_or(DAMAGED)?;
        Ok(String::from_utf8_lossy(line).into())
    }
}

fn object(callable: Id, arguments: Id) -> Value {
    Value::Object(Box::new(Object {
        callable,
        arguments,
        ..Object::default()
    }))
}

fn too_many_values() -> Box<dyn std::error::Error> {
    format!("its pickle has more than {MAX_VALUES} values").into()
}

/// A little-endian number of `width` bytes, which is at most 8.
pub(super) fn read_number(input: &mut dyn BufRead, width: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[..width]).map_err(explain)?;
    Ok(u64::from_le_bytes(bytes))
}

fn explain(error: io::Error) -> Box<dyn std::error::Error> {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => CUT_SHORT.into(),
        _ => error.into(),
    }
}
