//! A todo list that agents both drive and follow: `cargo run --example todo -- 127.0.0.1:7480`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidings::{Action, ActionContext, ActionError, App, BoxError, Resource, ResourceHandle};
use tokio::sync::Mutex;

#[derive(Clone, Serialize)]
struct Todo {
    id: u64,
    text: String,
    done: bool,
}

#[derive(Default)]
struct List {
    todos: Vec<Todo>,
    last_id: u64,
}

#[derive(Deserialize, JsonSchema)]
struct NewTodo {
    /// What is to be done.
    #[schemars(length(min = 1))]
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct TodoId {
    /// The id of a todo in `todos://all`.
    id: u64,
}

impl List {
    fn add(&mut self, NewTodo { text }: NewTodo) -> Result<Todo, ActionError> {
        self.last_id += 1;
        let todo = Todo { id: self.last_id, text, done: false };
        self.todos.push(todo.clone());
        Ok(todo)
    }

    fn toggle(&mut self, id: TodoId) -> Result<Todo, ActionError> {
        let index = self.position(id)?;
        self.todos[index].done ^= true;
        Ok(self.todos[index].clone())
    }

    fn delete(&mut self, id: TodoId) -> Result<Todo, ActionError> {
        Ok(self.todos.remove(self.position(id)?))
    }

    fn position(&self, TodoId { id }: TodoId) -> Result<usize, ActionError> {
        let found = self.todos.iter().position(|todo| todo.id == id);
        found.ok_or_else(|| ActionError::new(format!("There is no todo with the id {id}")))
    }
}

/// An action that edits the list, and publishes it under the same lock, so that updates stay in order.
fn edit<I: serde::de::DeserializeOwned + JsonSchema + Send + 'static>(
    name: &str,
    state: &(Arc<Mutex<List>>, ResourceHandle),
    change: fn(&mut List, I) -> Result<Todo, ActionError>,
) -> Action {
    let state = state.clone();
    Action::new(name, move |input: I, _: ActionContext| {
        let (list, all) = state.clone();
        async move {
            let mut list = list.lock().await;
            let todo = change(&mut list, input)?;
            all.publish(&list.todos)?;
            Ok(todo)
        }
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("usage: todo ADDR")?;
    let mut app = App::new("todo", "Todo");

    let list = Arc::new(Mutex::new(List::default()));
    let for_reader = list.clone();
    let all = Resource::new("todos://all", move || {
        let list = for_reader.clone();
        async move { Ok(list.lock().await.todos.clone()) }
    });
    let state =
        (list, app.resource(all.description("The whole list, pushed on every change.").subscribable())?);

    app.action(edit("addTodo", &state, List::add).description("Adds a todo."))?;
    app.action(
        edit("toggleTodo", &state, List::toggle).description("Marks a todo as done, or as not done."),
    )?;
    app.action(edit("deleteTodo", &state, List::delete).description("Deletes a todo."))?;

    let host = app.listen(address).await?;
    println!("listening on http://{}", host.local_addr());
    Ok(host.run().await?)
}
