//! Reading what an app answers.

use serde_json::value::RawValue;

use super::link::AppOutcome;
use crate::{
    common::{
        failure::ActionError,
        json::Json,
        limits::{MIB, PUBLISHED_VALUE_BYTES},
    },
    wire::{jsonrpc::Answer, tesseron::ValueResult},
};

pub fn value_of(raw: Option<&RawValue>) -> AppOutcome {
    let text = raw.map_or("null", RawValue::get);
    if text.len() > PUBLISHED_VALUE_BYTES {
        return Err(ActionError::new("The app's value is over the limit of 8 MiB"));
    }
    Json::parse(text.as_bytes()).map_err(|cause| ActionError::new(format!("The app's value is {cause}")))
}

pub fn outcome_of(answer: Answer<'_>, frame_bytes: usize) -> AppOutcome {
    match answer.outcome {
        Err(_) if frame_bytes > MIB => Err(ActionError::new("The app's error is over the limit of 1 MiB")),
        Err(error) => Err(error),
        Ok(result) => match result.parse() {
            Ok(ValueResult { value }) => value_of(value),
            Err(_) => Err(ActionError::new("The app's answer is not one of Tesseron's")),
        },
    }
}
