//! A daemon's background tasks. Without one of them it would look healthy and be wrong, so it exits instead.

use std::collections::HashMap;

use tokio::task::{Id, JoinError, JoinSet};

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error("a background task ended: {0}")]
    Ended(&'static str),
    #[error("a background task panicked: {0}")]
    Panicked(&'static str, #[source] JoinError),
}

/// Named tasks that are meant to run until the daemon stops them. Dropping this aborts them.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, &'static str>,
}

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let id = self.running.spawn(task).id();
        self.names.insert(id, name);
    }

    /// Runs `work` to its end, unless a task ends first. The tasks go on afterwards.
    pub async fn supervise<T>(&mut self, work: impl Future<Output = T>) -> Result<T, TaskError> {
        tokio::select! {
            output = work => Ok(output),
            Some(ended) = self.running.join_next_with_id() => Err(match ended {
                Ok((id, ())) => TaskError::Ended(self.name(id)),
                Err(error) => TaskError::Panicked(self.name(error.id()), error),
            }),
        }
    }

    /// Supervises `work`, then aborts the tasks and waits until they have gone.
    pub async fn stop_after<T>(mut self, work: impl Future<Output = T>) -> Result<T, TaskError> {
        let output = self.supervise(work).await?;
        self.running.shutdown().await;
        Ok(output)
    }

    /// Waits for tasks that have been told to end.
    pub async fn join(mut self) -> Result<(), TaskError> {
        while let Some(ended) = self.running.join_next().await {
            ended.map_err(|error| TaskError::Panicked(self.name(error.id()), error))?;
        }
        Ok(())
    }

    fn name(&self, id: Id) -> &'static str {
        self.names.get(&id).copied().unwrap_or("unnamed")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use crate::base::text::causes;

    use super::*;

    fn beside_a_healthy_one(task: impl Future<Output = ()> + Send + 'static) -> Tasks {
        let mut tasks = Tasks::default();
        tasks.spawn("the informer", pending());
        tasks.spawn("the reporter", task);
        tasks
    }

    #[tokio::test]
    async fn a_task_that_ends_stops_the_work_and_is_named() {
        let error = beside_a_healthy_one(async {}).stop_after(pending::<()>()).await.unwrap_err();
        assert_eq!(causes(&error), "a background task ended: the reporter");
    }

    #[tokio::test]
    async fn a_task_that_panics_stops_the_work_and_is_named_with_its_message() {
        let error = beside_a_healthy_one(async { panic!("broken") }).stop_after(pending::<()>()).await.unwrap_err();
        let line = causes(&error);
        assert!(line.starts_with("a background task panicked: the reporter") && line.contains("broken"), "{line}");
    }

    #[tokio::test]
    async fn a_panic_while_a_task_winds_down_is_an_error_too() {
        let mut tasks = Tasks::default();
        tasks.spawn("the election", async { panic!("broken") });
        assert!(matches!(tasks.join().await, Err(TaskError::Panicked("the election", _))));
    }

    #[tokio::test]
    async fn the_tasks_have_gone_by_the_time_the_works_output_is_returned() {
        let alive = Arc::new(());
        let held = alive.clone();
        let tasks = beside_a_healthy_one(async move {
            let _held = held;
            pending().await
        });
        assert_eq!(tasks.stop_after(async { 7 }).await.unwrap(), 7);
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
