//! Plays Tesseron's conformance fixtures, from the folder that `TESSERON_FIXTURES` names.

use std::{collections::HashMap, fs, time::Duration};

use serde::Deserialize;
use tidings::{Action, ActionContext, App, ResourceHandle};
use tokio::time::timeout;

use crate::support::*;

#[derive(Deserialize)]
struct Fixture {
    fixture: Declared,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declared {
    actions: Vec<DeclaredAction>,
    resources: Vec<DeclaredResource>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct DeclaredAction {
    name: String,
    description: String,
    input_schema: Option<Value>,
    returns: Value,
    progress: Vec<Value>,
    confirms: Option<String>,
    returns_confirm_result: bool,
    blocks_until_cancelled: bool,
    assert_handler_not_called: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DeclaredResource {
    name: String,
    description: String,
    subscribable: bool,
    value: Value,
    emits: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    recv: Option<Value>,
    send: Option<Value>,
    expect_silence: Option<Value>,
    expect_closed: bool,
    drop_transport: bool,
    reconnect: bool,
    timeout_ms: Option<u64>,
    label: Option<String>,
    note: String,
}

#[derive(Default)]
struct Captures(HashMap<String, Value>);

impl Captures {
    fn matches(&mut self, pattern: &Value, actual: Option<&Value>) -> bool {
        let Some(actual) = actual else { return pattern == "~absent" };
        match (pattern, pattern.as_str().and_then(|text| text.strip_prefix('~'))) {
            (_, Some(matcher)) => match matcher.split_once(':').unwrap_or((matcher, "")) {
                ("any", _) => true,
                ("absent", _) => false,
                ("string", _) => actual.is_string(),
                ("number", _) => actual.is_number(),
                ("boolean", _) => actual.is_boolean(),
                ("object", _) => actual.is_object(),
                ("array", _) => actual.is_array(),
                ("regex", regex) => {
                    actual.as_str().is_some_and(|text| regex::Regex::new(regex).unwrap().is_match(text))
                }
                ("ref", name) => self.0[name] == *actual,
                ("capture", name) => self.0.insert(name.into(), actual.clone()).is_none_or(|_| true),
                _ => panic!("unknown matcher {matcher}"),
            },
            (Value::Object(fields), _) => {
                actual.is_object() && fields.iter().all(|(key, field)| self.matches(field, actual.get(key)))
            }
            (Value::Array(items), _) => actual.as_array().is_some_and(|actual| {
                actual.len() == items.len()
                    && items.iter().zip(actual).all(|(item, actual)| self.matches(item, Some(actual)))
            }),
            _ => pattern == actual,
        }
    }

    fn fill(&self, template: &Value) -> Value {
        match template {
            Value::Object(fields) => fields
                .iter()
                .filter(|(_, field)| *field != "~absent")
                .map(|(key, field)| (key.clone(), self.fill(field)))
                .collect(),
            _ => template
                .as_str()
                .and_then(|text| text.strip_prefix("~ref:"))
                .map_or(template, |name| &self.0[name])
                .clone(),
        }
    }
}

fn action(declared: DeclaredAction, forbidden_calls: Counter) -> Action {
    let DeclaredAction { name, description, input_schema, .. } = declared.clone();
    let action = Action::new(name, move |_: Value, context: ActionContext| {
        let declared = declared.clone();
        if declared.assert_handler_not_called {
            forbidden_calls.add();
        }
        async move {
            for step in &declared.progress {
                context.progress(step["percent"].as_u64().unwrap() as u8, step["message"].as_str()).await;
            }
            if declared.blocks_until_cancelled {
                context.cancelled().await;
            }
            match declared.confirms.filter(|_| declared.returns_confirm_result) {
                Some(question) => Ok(json!({"confirmed": context.confirm(question).await})),
                None => Ok(declared.returns),
            }
        }
    });
    input_schema.into_iter().fold(action.description(description), Action::input_schema)
}

fn declare(declared: Declared, forbidden_calls: &Counter) -> (App, Vec<(ResourceHandle, Value)>) {
    let (mut app, mut emits) = (app(), Vec::new());
    declared
        .actions
        .into_iter()
        .for_each(|declared| app.action(action(declared, forbidden_calls.clone())).unwrap());
    for declared in declared.resources {
        let resource = constant(&declared.name, declared.value).description(declared.description);
        let handle =
            app.resource(if declared.subscribable { resource.subscribable() } else { resource }).unwrap();
        emits.extend(declared.emits.into_iter().map(|emit| (handle.clone(), emit)));
    }
    (app, emits)
}

async fn play(Fixture { fixture, steps }: Fixture) {
    let (forbidden_calls, mut captures) = (Counter::default(), Captures::default());
    let (app, emits) = declare(fixture, &forbidden_calls);
    let (_host, endpoint) = listen(app).await;
    let dial = async || {
        endpoint.dial("?agent=fixture", &[("sec-websocket-protocol", "tesseron-gateway")]).await.ok()
    };
    let mut gateway = dial().await;
    for step in steps {
        let limit = Duration::from_millis(step.timeout_ms.unwrap_or(2000));
        if step.drop_transport || step.reconnect {
            drop(gateway.take());
            gateway = if step.reconnect { dial().await } else { None };
            continue;
        }
        let gateway = gateway.as_mut().unwrap();
        if let Some(pattern) = &step.recv {
            let frame = timeout(limit, gateway.next()).await.expect("a frame");
            assert!(captures.matches(pattern, Some(&frame)), "{frame} is not {pattern}. {}", step.note);
        } else if let Some(template) = &step.send {
            gateway.send_frame(captures.fill(template).to_string()).await;
        } else if let Some(pattern) = &step.expect_silence {
            // Gives a subscription that has leaked something to send.
            emits.iter().for_each(|(handle, emit)| handle.publish(&emit["value"]).unwrap());
            let heard =
                timeout(limit, async { while !captures.matches(pattern, Some(&gateway.next().await)) {} });
            assert!(heard.await.is_err(), "{}", step.note);
        } else {
            assert!(
                step.expect_closed && timeout(limit, gateway.frame()).await.unwrap().is_err(),
                "{}",
                step.note
            );
        }
        for (handle, emit) in
            emits.iter().filter(|(_, emit)| emit["afterStep"].as_str() == step.label.as_deref())
        {
            handle.publish(&emit["value"]).unwrap();
        }
    }
    assert_eq!(forbidden_calls.get(), 0);
}

#[tokio::test]
#[ignore = "needs the fixtures' folder in TESSERON_FIXTURES"]
async fn every_conformance_fixture_passes() {
    let folder = std::env::var_os("TESSERON_FIXTURES").expect("TESSERON_FIXTURES names a folder");
    let files = mirror::on_disk(folder.as_ref());
    let fixtures: Vec<_> = files
        .iter()
        .filter(|(path, _)| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    assert!(!fixtures.is_empty(), "no fixture in {folder:?}");
    for (path, _) in &fixtures {
        println!("playing {}", path.display());
        play(serde_json::from_slice(&fs::read(std::path::Path::new(&folder).join(path)).unwrap()).unwrap())
            .await;
    }
    println!("played {} fixtures", fixtures.len());
}
