//! The tools that a caller is offered: the server's own, and one for each action.

use rmcp::model::Tool;

use super::{publish_resource, schema, tools, wait_for_result, what_changed};
use crate::{access::Principal, core::Core};

pub fn offered_to(core: &Core, principal: &Principal) -> Vec<Tool> {
    let mut first = what_changed::tool();
    let mut actions = Vec::new();
    for action in core.actions.descriptors(principal) {
        let input = if action.takes_no_object() {
            schema::wrapped(&action.input_schema)
        } else {
            schema::plain(&action.input_schema)
        };
        let tool = Tool::new(action.name.to_string(), action.description.to_string(), input);
        if tool.name == what_changed::NAME {
            first = tool;
        } else {
            actions.push(tool);
        }
    }
    let mut offered = vec![first];
    offered.extend(tools::built_in());
    if publish_resource::is_offered(core, principal) {
        offered.push(publish_resource::tool());
    }
    if !core.actions.contains(principal, wait_for_result::NAME) {
        offered.push(wait_for_result::tool());
    }
    offered.extend(actions);
    offered
}
