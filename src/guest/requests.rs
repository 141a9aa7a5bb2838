//! Hands each of the runner's requests to the part that serves it.

use std::rc::Rc;

use crate::channel::Channel;
use crate::container::Container;
use crate::pod::{Pod, keeper, names, tree};
use crate::wire::message::{Message, Request};
use crate::{
    Result, command, entrypoint, executor, files, gvisor, net, program, relay, snapshot, sockets,
    sys, tooling,
};

pub async fn serve(pod: Option<Pod>) -> Result<()> {
    let (container, _keeper) = set_up(Channel::accept().await, pod).await?;
    let container = Rc::new(container);
    let accept = async {
        loop {
            let (channel, container) = (Channel::accept().await, container.clone());
            executor::spawn(async move {
                let last = answer(&channel, &container).await;
                // What came of a request counts only if no other process had a way in.
                let last = container.isolation.check(&container).await.and(last);
                let last = last.unwrap_or_else(|error| Message::Refused(error.to_string()));
                // The runner may have closed the channel because it wants no answer.
                let _ = channel.send(last).await;
            });
        }
    };
    executor::race(container.supervisor.watch(), accept).await
}

async fn set_up(
    channel: Channel,
    pod: Option<Pod>,
) -> Result<(Container, Option<keeper::Connection>)> {
    let Some(Request::Setup(setup)) = channel.receive().await? else {
        return Err("the runner did not begin with the set-up".into());
    };
    let made = async {
        let keeper = match pod.filter(|pod| !pod.is_sidecar) {
            Some(pod) => Some(pod.move_in().await?),
            None => None,
        };
        if let Some(firewall) = &setup.firewall {
            net::firewall::enter(firewall, &net::Resolver::read(), pod.is_some()).await?;
        }
        Result::Ok((Container::new(setup, pod)?, keeper))
    };
    let (container, keeper) = match made.await {
        Ok(made) => made,
        Err(error) => {
            // The runner ends the stream once it has read why.
            channel.send(Message::Refused(error.to_string())).await?;
            return std::future::pending().await;
        }
    };
    let has_bash = program::find_shell("bash", &container.env).is_some();
    let ready = Message::Ready(program::loader(), has_bash, gvisor::is_the_kernel());
    channel.send(ready).await?;
    Ok((container, keeper))
}

async fn answer(channel: &Channel, container: &Container) -> Result<Message> {
    let supervisor = &container.supervisor;
    match channel.receive().await?.ok_or("the request is missing")? {
        Request::Setup(_) => return Err("the guest is set up already".into()),
        Request::Run(launch) => {
            let exit = command::run(channel, container, &launch).await?;
            return Ok(Message::Exited(exit));
        }
        Request::Survivors => return Ok(Message::Processes(supervisor.survivors())),
        Request::KillSurvivors => return Ok(Message::Processes(supervisor.kill_survivors().await)),
        Request::MemoryKills => return Ok(Message::Count(supervisor.cgroup.memory_kills())),
        Request::FreeBytes => return Ok(Message::Count(sys::free_bytes()?)),
        Request::WrittenBytes => {
            let written = tree::bytes_changed_since(container.created).await?;
            return Ok(Message::Count(written));
        }
        Request::HasFilledMemory(limit, is_limit_above) => {
            let has_filled = supervisor.cgroup.has_filled_memory(limit, is_limit_above);
            return Ok(Message::Count(has_filled.into()));
        }
        Request::MarkTime => return Ok(Message::Count(snapshot::mark().await?.as_nanos() as u64)),
        Request::ShowsWork(changes) => {
            let shows_work = snapshot::shows_work(container, &changes).await;
            return Ok(Message::Count(shows_work.into()));
        }
        Request::Snapshot(changes) => {
            return Ok(Message::Gap(
                snapshot::save(channel, container, &changes).await?,
            ));
        }
        Request::Restore(skipped) => {
            return Ok(Message::Gap(snapshot::restore(channel, &skipped).await?));
        }
        Request::MarkEnvironment => supervisor.mark_environment(),
        Request::StartEntrypoint(startup) => entrypoint::run(channel, container, &startup).await?,
        Request::OpenLogDir(path, stale) => files::open_log_dir(container, &path, &stale).await?,
        Request::BackUp(dir) => files::back_up(channel, &dir).await?,
        Request::RestoreBackup => files::restore_backup(channel).await?,
        Request::ResetDirs(paths) => files::reset_dirs(container, &paths).await?,
        Request::RestoreArtifacts(order) => files::restore(channel, container, &order).await?,
        Request::Upload(target) => files::upload(channel, container, &target).await?,
        Request::Download(source) => files::download(channel, container, &source).await?,
        Request::List(watches) => {
            let began = tooling::list(channel, &watches).await?;
            return Ok(Message::Count(began.as_nanos().try_into()?));
        }
        Request::Swap(swaps) => tooling::swap(channel, &swaps).await?,
        Request::ReceiveView(paths) => {
            let given_up = async {
                executor::when(|| channel.peer().has_closed).await;
                Ok(())
            };
            executor::race(container.isolation.receive_view(container, paths), given_up).await?
        }
        Request::EnterView => {
            return Ok(Message::Isolated(
                container.isolation.enter(container).await?,
            ));
        }
        Request::LeaveView => container.isolation.leave().await?,
        Request::Expire => supervisor.expire(),
        Request::IsAgents(flow) => return Ok(Message::Count(sockets::is_agents(flow).into())),
        Request::Listen(port) => relay::listen(channel, port).await?,
        Request::WatchNetwork => {
            (container.watch).set(Some(net::Watch::start(&container.resolver)?));
        }
        Request::Contacts => {
            let contacts = container.watch.take().map(|watch| watch.contacts());
            return Ok(Message::Contacts(contacts.unwrap_or_default()));
        }
        Request::Dial(host, port) => net::dial(channel, &container.resolver, &host, port).await?,
        Request::MirrorSettings => {
            return Ok(Message::Settings(net::mirrors::settings(container.created)));
        }
        Request::ServeNames(hosts) => names::serve(hosts)?,
        Request::AwaitIdle(patience) => entrypoint::await_idle(patience).await,
        Request::ServeGate => {
            let gate = container.gate.as_ref().ok_or("the container has no gate")?;
            gate.serve(channel).await;
        }
    }
    Ok(Message::Done)
}
