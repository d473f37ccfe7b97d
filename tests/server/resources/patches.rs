//! Updates as JSON Patches.

use fastrand::Rng;

use crate::support::*;

const KEYS: [&str; 6] = ["a", "b/c", "~", "", "0", "-"];

fn random_value(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => json!(random.u64(..)),
        1 => json!("x".repeat(random.usize(..60))),
        2 => json!(random.bool()),
        3 => Value::Null,
        4 | 5 => Value::from_iter((0..random.usize(..6)).map(|_| random_value(random, depth - 1))),
        _ => Value::from_iter(
            KEYS.map(|key| (key, random_value(random, depth - 1))).into_iter().skip(random.usize(..4)),
        ),
    }
}

fn mutate(value: &mut Value, random: &mut Rng) {
    match (value, random.u8(..8)) {
        (Value::Array(items), 0) => items.insert(random.usize(..=items.len()), random_value(random, 1)),
        (Value::Array(items), 1) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
        (Value::Array(items), 2..) if !items.is_empty() => {
            let index = random.usize(..items.len());
            mutate(&mut items[index], random);
        }
        (Value::Object(members), 0) => drop(members.remove(KEYS[random.usize(..6)])),
        (Value::Object(members), 1..7) => {
            mutate(members.entry(KEYS[random.usize(..6)]).or_insert(Value::Null), random)
        }
        (value, _) => *value = random_value(random, 3),
    }
}

#[derive(Default, Debug)]
struct Counts {
    patches: usize,
    skips: usize,
}

/// Each value has its number, so every update can be held against what was published.
async fn follow_to_the_end(agent: &mut SocketSession, published: &[Value], counts: &mut Counts) {
    let mut value = Value::Null;
    while Some(&value) != published.last() {
        let message = agent.next().await;
        let update = &message["params"];
        if let Some(patch) = update.get("patch") {
            assert!(
                !value.is_null() && update.get("skipped").is_none() && update.get("value").is_none(),
                "{update}"
            );
            json_patch::patch(
                &mut value,
                &serde_json::from_value::<json_patch::Patch>(patch.clone()).unwrap(),
            )
            .unwrap();
            counts.patches += 1;
        } else if let Some(whole) = update.get("value") {
            value = whole.clone();
            counts.skips += usize::from(update.get("skipped").is_some());
        } else {
            continue;
        }
        assert!(value == published[value["number"].as_u64().unwrap() as usize], "{update}");
    }
}

#[tokio::test]
async fn applying_the_patches_gives_the_published_value_through_replacement_removal_and_lag() {
    let server = Server::start(&[]).await;
    let mut counts = Counts::default();
    for seed in 0..4 {
        let mut random = Rng::with_seed(seed);
        let name = format!("r{seed}");
        let mut agent = server.agent().await;
        let target = if seed % 2 == 0 { "name" } else { "pattern" };
        agent
            .ok(
                "resources/subscribe",
                json!({target: name, "subscriptionId": "s", "follow": true, "patches": true}),
            )
            .await;
        let mut value = json!({"tree": random_value(&mut random, 4), "ballast": "x".repeat(2000)});
        let mut published = Vec::new();
        for number in 0..120 {
            value["number"] = json!(number);
            for _ in 0..random.usize(1..4) {
                mutate(&mut value["tree"], &mut random);
            }
            // The agent reads only at the end, so these put it further behind than a session may be.
            if seed == 0 && (40..80).contains(&number) {
                value["ballast"] = json!(number.to_string().repeat(MIB / 2));
            } else if number == 80 {
                value["ballast"] = json!("x".repeat(2000));
            }
            if random.u8(..30) == 0 {
                server.delete(&name).await;
            }
            let query = if random.u8(..30) == 0 { format!("?description={number}") } else { String::new() };
            assert!(server.put(&format!("{name}{query}"), value.to_string()).await.status < 300);
            published.push(value.clone());
        }
        follow_to_the_end(&mut agent, &published, &mut counts).await;
    }
    assert!(counts.patches > 250 && counts.skips > 0, "{counts:?}");
}

#[tokio::test]
async fn only_who_asks_gets_patches_and_large_numbers_keep_their_digits() {
    let server = Server::start(&[]).await;
    let value = |id: &str| format!(r#"{{"id":{id},"text":"{}"}}"#, "x".repeat(500));
    server.put("r", value("0")).await;
    let mut plain = server.follower("r").await;
    let mut agent = server.agent().await;
    agent.ok("resources/subscribe", json!({"name": "r", "subscriptionId": "s", "patches": true})).await;
    for id in ["1", "123456789012345678901234567890"] {
        server.put("r", value(id)).await;
        assert!(plain.update().await.is_object());
    }
    assert_eq!(agent.update().await["id"], 1);
    let patch = r#""patch":[{"op":"replace","path":"/id","value":123456789012345678901234567890}]"#;
    assert!(agent.frame().await.unwrap().contains(patch));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_patch_takes_no_memory_for_each_level_or_for_members_beyond_its_limit() {
    for innermost in [format!("[{}X]", "0,".repeat(1_000_000)), format!("[{},X]", string_of(2 * MIB))] {
        let server = Server::start(&[]).await;
        let value = |last: &str| {
            format!("{}{}{}", r#"{"a":"#.repeat(11), innermost.replace('X', last), "}".repeat(11))
        };
        server.put("r", value("0")).await;
        let mut agent = server.agent().await;
        agent
            .ok(
                "resources/subscribe",
                json!({"name": "r", "subscriptionId": "s", "follow": true, "patches": true}),
            )
            .await;
        agent.frame().await.unwrap();
        let before = server.process.kibibytes("VmHWM");
        server.put("r", value("1")).await;
        agent.frame().await.unwrap();
        let grown = server.process.kibibytes("VmHWM") - before;
        assert!(grown < 25 * 1024, "an update of 2 MB took {grown} KiB");
    }
}
