//! Subscribes, unsubscribes, publishes, upserts, removals and disconnects, all racing.

use std::collections::HashMap;

use crate::support::*;

/// What one connection has asked, and what it may therefore be sent.
struct Ledger {
    agent: SocketSession,
    /// By request id: the subscription id, and whether it was a subscribe.
    asked: HashMap<u64, (String, bool)>,
    /// By subscription id: the last value that it got.
    live: HashMap<String, Option<u64>>,
    acknowledged: usize,
}

impl Ledger {
    async fn open(endpoint: &Endpoint, is_gateway: bool) -> Self {
        let agent = if is_gateway { endpoint.gateway().await } else { endpoint.agent().await };
        Self { agent, asked: HashMap::new(), live: HashMap::new(), acknowledged: 0 }
    }

    async fn check_until_answered(&mut self) {
        while !self.asked.is_empty() {
            let message = self.agent.next().await;
            let params = &message["params"];
            if let Some(id) = message["id"].as_u64() {
                let (subscription, is_subscribe) = self.asked.remove(&id).expect("one reply a request");
                assert!(
                    self.asked.iter().all(|(later, (other, _))| *other != subscription || *later > id),
                    "out of turn"
                );
                self.live.remove(&subscription);
                if is_subscribe && message.get("result").is_some() {
                    self.live.insert(subscription, None);
                    self.acknowledged += 1;
                }
            } else if message["method"] == "resources/updated" {
                let last = self
                    .live
                    .get_mut(params["subscriptionId"].as_str().unwrap())
                    .expect("a value between its acks");
                if let Some(number) = params["value"].as_u64() {
                    assert!(
                        last.replace(number).is_none_or(|last| last + 1 == number),
                        "a gap before {message}"
                    );
                }
            } else {
                for ended in params["ended"].as_array().into_iter().flatten() {
                    self.live.remove(ended.as_str().unwrap()).expect("only a live subscription ends");
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn values_stay_between_their_acks_and_each_cleanup_runs_once() {
    for seed in 0..20 {
        println!("seed {seed}");
        let (mut random, (host, endpoint)) = (fastrand::Rng::with_seed(seed), listen(app()).await);
        let (starts, cleanups) = (Counter::default(), Counter::default());
        let resource = |name| {
            let (starts, cleanups) = (starts.clone(), cleanups.clone());
            constant(name, json!(0)).subscribe(move |emitter| {
                starts.add();
                emitter.emit("first")?;
                let cleanups = cleanups.clone();
                Ok(move || _ = (cleanups.add(), emitter.emit("too late")))
            })
        };
        let mut ledgers = [Ledger::open(&endpoint, true).await, Ledger::open(&endpoint, false).await];
        let (mut handles, mut acknowledged) = (HashMap::new(), 0);
        for _ in 0..400 {
            let (name, subscription) = (["a", "b"][random.usize(..2)], random.u8(..3).to_string());
            let ledger = &mut ledgers[random.usize(..2)];
            match random.u8(..20) {
                action @ 0..10 => {
                    let method = if action < 6 { "resources/subscribe" } else { "resources/unsubscribe" };
                    let id =
                        ledger.agent.ask(method, json!({"name": name, "subscriptionId": subscription})).await;
                    ledger.asked.insert(id, (subscription, action < 6));
                }
                10..12 => drop(
                    handles.insert(name, (host.resource(resource(name)).await.unwrap(), Counter::default())),
                ),
                12 => assert_eq!(host.remove_resource(name).await, handles.remove(name).is_some()),
                13 => {
                    if random.bool() {
                        ledger.check_until_answered().await;
                    }
                    acknowledged +=
                        std::mem::replace(ledger, Ledger::open(&endpoint, random.bool()).await).acknowledged;
                }
                _ => handles
                    .get(name)
                    .into_iter()
                    .for_each(|(handle, count)| handle.publish(&count.add()).unwrap()),
            }
        }
        for mut ledger in ledgers {
            ledger.check_until_answered().await;
            acknowledged += ledger.acknowledged;
        }
        for gauge in ["actors{kind=\"session\"}", "subscriptions", "actor_restarts_total"] {
            endpoint.metric_reaches(gauge, 0).await;
        }
        assert!(starts.get() >= acknowledged && acknowledged > 0);
        assert_eq!(cleanups.get(), starts.get());
    }
}
