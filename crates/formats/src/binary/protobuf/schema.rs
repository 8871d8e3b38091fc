//! Compiles Protobuf schemas, and finds the message that a record holds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::built_in;
use crate::binary::wire::{self, Fault, Input, write_zigzag};
use crate::binary::{Document, MAX_DOCUMENTS};

/// protox parses by recursion, with no limit of its own.
const MAX_NESTING: usize = 32;

type Open = Box<dyn Fn(&str) -> Result<Option<String>, String>>;

pub struct Schema {
    file: FileDescriptor,
    named: Option<MessageDescriptor>,
}

impl Schema {
    /// The message that the table names, or else the only one that no other contains.
    pub fn message(&self) -> Result<MessageDescriptor, String> {
        if let Some(named) = &self.named {
            return Ok(named.clone());
        }
        let is_part = |part: &MessageDescriptor| {
            let mut all = self.file.parent_pool().all_messages();
            let kind = Kind::Message(part.clone());
            all.any(|whole| {
                let is_inside = enclosing(&whole).any(|outer| outer == *part);
                !is_inside && whole.fields().any(|field| field.kind() == kind)
            })
        };
        let mut outermost = self.file.messages().filter(|message| !is_part(message));
        match (outermost.next(), outermost.next()) {
            (Some(only), None) => Ok(only),
            _ if self.file.messages().len() == 0 => Err("it defines no message".into()),
            _ => Err(format!(
                "set the option messageName to one of the schema's messages: {}",
                message_names(std::slice::from_ref(&self.file))
            )),
        }
    }

    /// Reads the path to a message, which follows the id in Confluent's wire format.
    pub fn message_at(&self, input: &mut Input) -> wire::Result<MessageDescriptor> {
        let mut message: Option<MessageDescriptor> = None;
        let steps = input.zigzag()?;
        // A lone zero stands for the first message.
        for _ in 0..steps.max(i64::from(steps == 0)) {
            let index = if steps == 0 { 0 } else { input.zigzag()? };
            let index = usize::try_from(index).unwrap_or(usize::MAX);
            message = match &message {
                None => self.file.messages().nth(index),
                Some(outer) => outer.child_messages().nth(index),
            };
            if message.is_none() {
                break;
            }
        }
        message.ok_or_else(|| Fault::syntax("its header names a message that the schema lacks"))
    }

    /// This schema's version of another's message.
    pub fn counterpart(&self, other: &MessageDescriptor) -> Option<MessageDescriptor> {
        let pool = self.file.parent_pool();
        pool.get_message_by_name(other.full_name())
    }
}

/// A message, and those that it is declared in.
fn enclosing(message: &MessageDescriptor) -> impl Iterator<Item = MessageDescriptor> {
    std::iter::successors(Some(message.clone()), MessageDescriptor::parent_message)
}

/// The reverse of `Schema::message_at`.
pub fn write_indexes(message: &MessageDescriptor, out: &mut Vec<u8>) {
    // A descriptor's path alternates the number of a list with an index in it.
    let indexes: Vec<_> = message.path().iter().skip(1).step_by(2).collect();
    if indexes == [&0] {
        return out.push(0);
    }
    write_zigzag(indexes.len() as i64, out);
    for &index in indexes {
        write_zigzag(index.into(), out);
    }
}

pub fn compile(
    name: &str,
    open: Open,
    message: Option<&str>,
) -> Result<(Schema, Vec<Document>), String> {
    compile_roots(&[name.to_owned()], open, message)
}

pub fn compile_set(bytes: &[u8], message: Option<&str>) -> Result<(Schema, Vec<Document>), String> {
    let set = FileDescriptorSet::decode(bytes)
        .map_err(|error| format!("neither a .proto file nor a descriptor set: {error}"))?;
    let names: Vec<_> = set.file.iter().map(|file| file.name().to_owned()).collect();
    let open = move |name: &str| {
        let file = set.file.iter().find(|file| file.name() == name);
        Ok(file.map(|file| BASE64_STANDARD.encode(file.encode_to_vec())))
    };
    compile_roots(&names, Box::new(open), message)
}

/// The schema is the one of `roots` that has `message`, or else the last.
fn compile_roots(
    roots: &[String],
    open: Open,
    message: Option<&str>,
) -> Result<(Schema, Vec<Document>), String> {
    let texts = Rc::default();
    let mut compiler = protox::Compiler::with_file_resolver(Resolver {
        open,
        texts: Rc::clone(&texts),
    });
    compiler.open_files(roots).map_err(|error| {
        match error.is_file_not_found() || error.is_parse() || error.file().is_some() {
            true => format!("{error:?}"),
            false => error.to_string(),
        }
    })?;
    let pool = compiler.descriptor_pool();
    let files: Vec<_> = roots
        .iter()
        .filter_map(|name| pool.get_file_by_name(name))
        .collect();
    let find = |name: &str| {
        let own = || {
            pool.all_messages()
                .filter(|m| files.contains(&m.parent_file()))
        };
        let exact = own().find(|message| message.full_name() == name);
        let mut by_end = own().filter(|message| message.full_name().ends_with(&format!(".{name}")));
        exact
            .or(by_end.next().filter(|_| by_end.next().is_none()))
            .ok_or_else(|| {
                let names = message_names(&files);
                format!("'{name}' names no one message of the schema, which has: {names}")
            })
    };
    let named = message.map(find).transpose()?;
    let file = named.as_ref().map(MessageDescriptor::parent_file);
    let file = file.or(files.last().cloned()).ok_or("it defines nothing")?;
    let mut documents = Vec::new();
    gather(&file, &texts.borrow(), &mut documents);
    Ok((Schema { file, named }, documents))
}

fn message_names(files: &[FileDescriptor]) -> String {
    let messages = files.iter().flat_map(FileDescriptor::messages);
    Vec::from_iter(messages.map(|message| message.full_name().to_owned())).join(", ")
}

/// Adds `file` after what it imports, leaving out the files that registries have built in.
fn gather(file: &FileDescriptor, texts: &HashMap<String, String>, documents: &mut Vec<Document>) {
    let is_new = documents.iter().all(|known| known.name != file.name());
    let Some(text) = texts.get(file.name()).filter(|_| is_new) else {
        return;
    };
    let mut document = Document::new(file.name(), text);
    for import in file
        .dependencies()
        .filter(|import| texts.contains_key(import.name()))
    {
        gather(&import, texts, documents);
        document.imports.push(import.name().to_owned());
    }
    documents.push(document);
}

struct Resolver {
    open: Open,
    /// What `open` has given.
    texts: Rc<RefCell<HashMap<String, String>>>,
}

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let refuse = |cause: String| protox::Error::new(format!("{name}: {cause}"));
        let Some(text) = (self.open)(name).map_err(refuse)? else {
            let source =
                built_in::source(name).ok_or_else(|| protox::Error::file_not_found(name))?;
            return File::from_source(name, &source);
        };
        let mut texts = self.texts.borrow_mut();
        if texts.len() == MAX_DOCUMENTS {
            return Err(refuse(format!(
                "a schema has at most {MAX_DOCUMENTS} files"
            )));
        }
        let text = texts.entry(name.to_owned()).or_insert(text);
        match BASE64_STANDARD.decode(text.trim()) {
            Ok(bytes) if !bytes.is_empty() => from_descriptor(name, &bytes).map_err(refuse),
            _ if nesting(text.as_bytes()) > MAX_NESTING => Err(refuse(format!(
                "it nests deeper than the limit of {MAX_NESTING} levels"
            ))),
            _ => File::from_source(name, text.trim_start_matches('\u{feff}')),
        }
    }
}

fn from_descriptor(name: &str, bytes: &[u8]) -> Result<File, String> {
    let mut file = FileDescriptorProto::decode(bytes).map_err(|error| error.to_string())?;
    if !matches!(file.syntax.as_deref(), None | Some("proto2" | "proto3")) {
        return Err(format!(
            "its syntax is '{}', not proto2 or proto3",
            file.syntax()
        ));
    }
    file.name = Some(name.to_owned());
    file.source_code_info = None;
    Ok(file.into())
}

/// How deep the brackets of a source go, outside its comments and strings.
fn nesting(mut source: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    while let [first, rest @ ..] = source {
        let after =
            |text: &[u8], end: &[u8]| memchr::memmem::find(text, end).map(|at| at + end.len());
        let skipped = match (first, rest) {
            (b'/', [b'/', ..]) => after(rest, b"\n"),
            (b'/', [b'*', comment @ ..]) => after(comment, b"*/").map(|end| end + 1),
            (b'"' | b'\'', _) => {
                let mut is_escaped = false;
                let end = rest.iter().position(|byte| {
                    let is_end = *byte == b'\n' || byte == first && !is_escaped;
                    is_escaped = *byte == b'\\' && !is_escaped;
                    is_end
                });
                end.map(|end| end + 1)
            }
            (b'{' | b'[' | b'<', _) => {
                depth += 1;
                deepest = deepest.max(depth);
                Some(0)
            }
            (b'}' | b']' | b'>', _) => {
                depth = depth.saturating_sub(1);
                Some(0)
            }
            _ => Some(0),
        };
        source = &rest[skipped.unwrap_or(rest.len())..];
    }
    deepest
}
