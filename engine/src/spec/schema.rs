//! JSON Schemas of experiment and dataset files, and the reference page that is made from them.

use std::fmt::Write;

use engine_faces::DatasetSpec;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::settings::ExperimentSettings;

/// The schema of an experiment file.
pub fn experiment() -> Value {
    let mut schema = file_schema::<ExperimentSettings>();
    let keys = &mut schema["properties"];
    // `data.train` may come from the file that is extended.
    keys["data"].as_object_mut().map(|data| data.remove("required"));
    keys["train"]["properties"]["seed"].as_object_mut().map(|seed| seed.remove("default"));

    keys["sweep"] = json!({
        "description": "Runs every combination of the values listed for each key, such as `\"fitness.w\" = [0, 0.06]`. \
                        `false` drops an inherited sweep.",
        "type": ["object", "boolean"],
        "properties": {
            "case": {
                "description": "Keys that must change together: a list of tables, each with a `name` and any keys of \
                                an experiment. Each case is combined with all swept values.",
                "type": "array",
                "items": { "type": "object", "properties": { "name": { "type": "string" } } },
            },
        },
        "additionalProperties": { "type": ["array", "object"] },
    });
    schema
}

/// The schema of a dataset file.
pub fn dataset() -> Value {
    file_schema::<DatasetSpec>()
}

fn file_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema.as_object_mut().map(|schema| schema.remove("required"));
    schema["properties"]["extends"] = json!({
        "description": "A file whose keys this one starts from. Tables merge, and lists replace.",
        "type": "string",
    });
    schema
}

/// Every key of both kinds of file, in Markdown.
pub fn reference() -> String {
    let mut page = String::from(
        "# Reference of settings\n\n\
         Every key of experiment and dataset files. This page is the output of `engine schema --markdown`.\n",
    );
    describe_table(&mut page, "## Experiment file", "", &experiment());
    describe_table(&mut page, "## Dataset file", "", &dataset());
    page
}

fn describe_table(page: &mut String, heading: &str, prefix: &str, table: &Value) {
    let _ = write!(page, "\n{heading}\n\n");
    if let Some(description) = table["description"].as_str() {
        let _ = write!(page, "{description}\n\n");
    }
    page.push_str("| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    let mut inner = Vec::new();
    for (name, key) in table["properties"].as_object().into_iter().flatten() {
        let named = &key["additionalProperties"];
        if key["properties"].is_object() {
            inner.push((format!("{prefix}{name}"), key));
            continue;
        } else if named["properties"].is_object() {
            inner.push((format!("{prefix}{name}.NAME"), named));
        } else if key["items"]["required"].is_array() {
            inner.push((format!("[{prefix}{name}]"), &key["items"]));
        }
        let default = match &key["default"] {
            Value::Null => String::new(),
            default => format!("`{default}`"),
        };
        let _ = writeln!(page, "| `{name}` | {} | {default} | {} |", type_of(key), meaning(key).replace('|', "\\|"));
    }
    for (name, table) in inner {
        describe_table(page, &format!("### `[{name}]`"), &format!("{name}."), table);
    }
}

fn alternatives(key: &Value) -> impl Iterator<Item = &Value> {
    ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|word| key[word].as_array()).flatten()
}

fn type_of(key: &Value) -> String {
    let literals = key["enum"].as_array().into_iter().flatten().chain(key.get("const")).filter_map(Value::as_str);
    let mut types: Vec<String> = literals.map(|literal| format!("`{literal}`")).collect();
    if types.is_empty() {
        let names = key["type"].as_array().map_or(std::slice::from_ref(&key["type"]), Vec::as_slice);
        types.extend(names.iter().filter_map(|name| {
            Some(match name.as_str()? {
                "null" => return None,
                "object" => "table".to_owned(),
                "array" if type_of(&key["items"]).is_empty() => "list".to_owned(),
                "array" => format!("list of {}", type_of(&key["items"])),
                name => name.to_owned(),
            })
        }));
    }
    types.extend(alternatives(key).map(type_of).filter(|name| !name.is_empty()));
    types.join(", ")
}

/// A key's description, and then those of its choices.
fn meaning(key: &Value) -> String {
    fn choices(key: &Value, text: &mut String) {
        if let (Some(choice), Some(description)) = (key["const"].as_str(), key["description"].as_str()) {
            let _ = write!(text, "<br>`{choice}`: {description}");
        }
        alternatives(key).for_each(|alternative| choices(alternative, text));
    }
    let mut text = key["description"].as_str().unwrap_or_default().to_owned();
    choices(key, &mut text);
    text.replace('\n', " ")
}
