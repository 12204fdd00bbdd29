//! JSON Schemas for the messages of the .proto files, as the ledger writes them in JSON.

use counterfoil_proto::DESCRIPTORS;
use prost_reflect::{DescriptorPool, EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

/// The schemas that have been referred to so far, by name.
pub(super) struct Schemas {
    pub pool: DescriptorPool,
    pub named: Map<String, Value>,
}

/// The comment above the part of `file` at `path`, as one line.
pub(super) fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut places = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let text = places.find(|place| place.path == path).map(|place| place.leading_comments()).unwrap_or_default();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn link(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// The two packages share some names, so those of the events' package have a prefix.
fn short_name(full_name: &str) -> String {
    full_name.replace("counterfoil.ledger.v1.", "").replace("counterfoil.event.v1.", "event.")
}

impl Schemas {
    pub fn new() -> Self {
        Self { pool: DescriptorPool::decode(DESCRIPTORS).expect("the build made the descriptors"), named: Map::new() }
    }

    /// The message of the ledger's package with this name.
    pub fn find(&self, name: &str) -> MessageDescriptor {
        self.pool.get_message_by_name(&format!("counterfoil.ledger.v1.{name}")).expect("the descriptors hold it")
    }

    /// A reference to the schema of `message`.
    pub fn message(&mut self, message: &MessageDescriptor) -> Value {
        let name = short_name(message.full_name());
        if !self.named.contains_key(&name) {
            // The name is taken first, since a message may hold itself.
            self.named.insert(name.clone(), Value::Null);
            let schema = self.object(message, &[]);
            self.named.insert(name.clone(), schema);
        }
        link(&name)
    }

    /// The schema of `message` without the fields named in `left_out`.
    pub fn object(&mut self, message: &MessageDescriptor, left_out: &[&str]) -> Value {
        let fields = message.fields().filter(|field| !left_out.contains(&field.name()));
        let properties: Map<_, _> = fields.map(|field| (field.name().to_owned(), self.field(&field))).collect();
        let description = comment(&message.parent_file(), message.path());
        json!({"type": "object", "description": description, "properties": properties})
    }

    pub fn field(&mut self, field: &FieldDescriptor) -> Value {
        let mut schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"type": "object", "additionalProperties": self.value(&entry.map_entry_value_field().kind())})
            }
            kind if field.is_list() => json!({"type": "array", "items": self.value(&kind)}),
            kind => self.value(&kind),
        };
        let mut description = comment(&field.parent_file(), field.path());
        if let Some(choice) = field.containing_oneof().filter(|choice| choice.fields().len() > 1) {
            description += &format!(" It is a `{}`, of which at most one is given.", choice.name());
        }
        schema["description"] = description.into();
        schema
    }

    fn value(&mut self, kind: &Kind) -> Value {
        match kind {
            Kind::Message(message) => match message.full_name() {
                "google.protobuf.Timestamp" => json!({"type": "string", "format": "date-time"}),
                "google.protobuf.Duration" => json!({"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?s$"}),
                _ => self.message(message),
            },
            Kind::Enum(enumeration) => self.enumeration(enumeration),
            Kind::String => json!({"type": "string"}),
            Kind::Bytes => json!({"type": "string", "format": "byte", "contentEncoding": "base64"}),
            Kind::Bool => json!({"type": "boolean"}),
            Kind::Float | Kind::Double => json!({"type": "number"}),
            Kind::Uint32 | Kind::Fixed32 => json!({"type": "integer", "minimum": 0, "maximum": u32::MAX}),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => json!({"type": "integer", "format": "int32"}),
            Kind::Uint64 | Kind::Fixed64 => json!({"type": "string", "format": "uint64", "pattern": "^[0-9]+$"}),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
                json!({"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"})
            }
        }
    }

    /// JSON says `ok` for `OUTCOME_OK`.
    fn enumeration(&mut self, enumeration: &EnumDescriptor) -> Value {
        let (name, file) = (short_name(enumeration.full_name()), enumeration.parent_file());
        let (mut values, mut description) = (Vec::new(), comment(&file, enumeration.path()) + "\n");
        for value in enumeration.values() {
            let short = value.name().split_once('_').map_or(value.name(), |(_, short)| short).to_lowercase();
            description += &format!("\n- `{short}`: {}", comment(&file, value.path()));
            values.push(short);
        }
        self.named.insert(name.clone(), json!({"type": "string", "enum": values, "description": description}));
        link(&name)
    }
}
