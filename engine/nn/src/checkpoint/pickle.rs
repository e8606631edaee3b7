//! Parses Python's pickle format into inert data. A call in the file becomes an [`Object::Call`] and is never made.
//!
//! Objects live in one list and refer to each other by index, so sharing, cycles and deep nesting cost nothing.
//! The opcodes are those that `pickletools` documents for protocols 2 to 5.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

pub(super) const PROTO: u8 = 0x80;
const MAX_OPCODES: usize = 1 << 21;

pub(super) type Id = usize;

pub(super) enum Object<'a> {
    Int(i64),
    Text(&'a [u8]),
    /// A tuple or a list.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A class or function, by its name without the module.
    Global(&'a [u8]),
    Call {
        function: Id,
        arguments: Id,
    },
    /// A reference to data outside the pickle.
    Persistent(Id),
    /// A value that no tensor depends on.
    Other,
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
}

impl<'a> Pickle<'a> {
    /// Parses one pickle from the start of `bytes`, and moves `bytes` past it.
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine { bytes, ..Machine::default() };
        for _ in 0..MAX_OPCODES {
            match machine.take(1)?[0] {
                b'.' => {
                    *bytes = machine.bytes;
                    return Ok(Self { root: machine.pop()?, objects: machine.objects });
                }
                opcode => machine.step(opcode)?,
            }
        }
        bail!("the pickle has more than {MAX_OPCODES} instructions")
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&'a str> {
        if let Object::Text(text) | Object::Global(text) = self.objects[id] { str::from_utf8(text).ok() } else { None }
    }

    pub fn count(&self, id: Id) -> Option<usize> {
        if let Object::Int(value) = self.objects[id] { value.try_into().ok() } else { None }
    }
}

/// Splits `count` bytes off the start of `bytes`.
pub(super) fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).context("the file ends too early")
}

/// Splits a little-endian number of at most eight bytes off the start of `bytes`.
pub(super) fn take_number(bytes: &mut &[u8], size: usize) -> Result<usize> {
    Ok(take(bytes, size)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

#[derive(Default)]
struct Machine<'a> {
    bytes: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,                 // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' | b'b' => _ = self.pop()?,            // POP, BUILD
            b'1' | 0x90 => _ = self.pop_to_mark()?,    // POP_MARK, ADDITEMS
            0x94 => self.remember(self.memo.len())?,   // MEMOIZE
            b'q' | b'r' => {
                // BINPUT, LONG_BINPUT
                let key = self.number(if opcode == b'q' { 1 } else { 4 })?;
                self.remember(key)?;
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context("the pickle recalls an object that it never stored")?);
            }
            b'a' | b's' | b'e' | b'u' => {
                let items = match opcode {
                    b'a' => self.pop_many(1)?, // APPEND
                    b's' => self.pop_many(2)?, // SETITEM
                    _ => self.pop_to_mark()?,  // APPENDS, SETITEMS
                };
                let top = self.top()?;
                if let Object::Sequence(existing) | Object::Dict(existing) = &mut self.objects[top] {
                    existing.extend(items);
                }
            }
            _ => {
                let object = self.construct(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn construct(&mut self, opcode: u8) -> Result<Object<'a>> {
        Ok(match opcode {
            b'N' | 0x88 | 0x89 | 0x8f => Object::Other, // NONE, NEWTRUE, NEWFALSE, EMPTY_SET
            b'G' => self.take(8).map(|_| Object::Other)?, // BINFLOAT
            b'K' => Object::Int(self.number(1)? as i64), // BININT1
            b'M' => Object::Int(self.number(2)? as i64), // BININT2
            b'J' => Object::Int((self.number(4)? as i32).into()), // BININT
            0x8a => match self.counted(1)? {
                // LONG1: only counts matter, so a negative or huge number is not kept.
                mut digits @ [.., 0..0x80] if digits.len() <= 8 => {
                    let size = digits.len();
                    Object::Int(take_number(&mut digits, size)? as i64)
                }
                _ => Object::Other,
            },
            b'U' | b'C' | 0x8c => Object::Text(self.counted(1)?), // SHORT_BINSTRING, _BINBYTES, _BINUNICODE
            b'T' | b'B' | b'X' => Object::Text(self.counted(4)?), // BINSTRING, BINBYTES, BINUNICODE
            0x8d | 0x8e | 0x96 => Object::Text(self.counted(8)?), // BINUNICODE8, BINBYTES8, BYTEARRAY8
            b')' | b']' => Object::Sequence(Vec::new()),          // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_to_mark()?), // TUPLE, LIST, FROZENSET
            b'}' => Object::Dict(Vec::new()),                     // EMPTY_DICT
            b'd' => Object::Dict(self.pop_to_mark()?),            // DICT
            b'Q' => Object::Persistent(self.pop()?),              // BINPERSID
            b'c' => Object::Global(self.line().and_then(|_module| self.line())?), // GLOBAL
            0x93 => {
                // STACK_GLOBAL
                let name = self.pop_many(2)?[1];
                if let Object::Text(name) = self.objects[name] { Object::Global(name) } else { Object::Other }
            }
            b'R' | 0x81 => {
                // REDUCE, NEWOBJ
                let (arguments, function) = (self.pop()?, self.pop()?);
                self.call(function, arguments)
            }
            _ => bail!("the pickle has the unknown instruction {opcode:#04x}"),
        })
    }

    fn call(&mut self, function: Id, arguments: Id) -> Object<'a> {
        if !matches!(self.objects[function], Object::Global(b"OrderedDict")) {
            return Object::Call { function, arguments };
        }
        // Python 3 sets an ordered dictionary's items afterwards. Python 2 passes them as one list of pairs.
        let mut items = Vec::new();
        if let Object::Sequence(arguments) = &self.objects[arguments]
            && let &[pairs] = arguments.as_slice()
            && let Object::Sequence(pairs) = std::mem::replace(&mut self.objects[pairs], Object::Other)
        {
            for pair in pairs {
                if let Object::Sequence(pair) = &self.objects[pair] {
                    items.extend(pair.iter().take(2));
                }
            }
        }
        Object::Dict(items)
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        take(&mut self.bytes, count)
    }

    fn number(&mut self, size: usize) -> Result<usize> {
        take_number(&mut self.bytes, size)
    }

    /// Bytes that follow their own count, which takes `size` bytes.
    fn counted(&mut self, size: usize) -> Result<&'a [u8]> {
        let count = self.number(size)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let length = self.bytes.iter().position(|&byte| byte == b'\n').unwrap_or(self.bytes.len());
        Ok(&self.take(length + 1)?[..length])
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context("the pickle uses an object before making it")
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn pop(&mut self) -> Result<Id> {
        Ok(self.pop_many(1)?[0])
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        ensure!(count <= self.stack.len(), "the pickle uses an object before making it");
        Ok(self.stack.split_off(self.stack.len() - count))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.context("the pickle closes a group that it never opened")?)
    }
}
