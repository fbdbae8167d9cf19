//! What a command gets for its machine options: threads, devices and the other processes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use burn::tensor::Device;
use flashover_dist::Member;
use flashover_nn::cpu;
use flashover_nn::device::{self, Adapter, Choice, check, cuda};
use flashover_nn::optim::LossScale;

use super::options::Devices;
use super::{MachineOptions, Settings, UsageError, note, warn};
use crate::error::RANK;
use crate::ranks::Ranks;
use crate::{Precision, Result, TrainerBuilder};

/// The devices that a command has opened, and the job that it has joined.
///
/// End with [`finish`](Self::finish). Dropped without, it has the other processes fail.
#[derive(Debug)]
#[must_use]
pub struct Machine {
    options: MachineOptions,
    /// One for each replica of this process.
    devices: Vec<Device>,
    device_name: String,
    /// Whether its cards have failed a check, so that it has taken the CPU.
    has_left_cards: AtomicBool,
    precision: Precision,
    member: Option<Member>,
}

impl MachineOptions {
    /// Joins any other processes, starts the compute threads and opens each replica's device.
    ///
    /// All processes must have the same `settings`, and get the same seed. From here on only rank 0
    /// prints. A replica that is alone takes the CPU in place of a missing GPU, with a warning,
    /// unless `--strict-device` is on.
    pub fn open(&self, settings: &mut Settings) -> Result<Machine> {
        let member = self.ranks.job().join()?;
        let processes = Ranks::of(member.as_ref().map(Member::collective));
        RANK.get_or_init(|| processes.rank());
        settings.agree(&processes)?;
        let machine = self.open_devices(self.local_replicas()?, member)?;
        settings.device_kind = Some(kind(machine.device_name()).into());
        machine.introduce();
        Ok(machine)
    }

    /// Like [`open`](Self::open), for a command that has a use for one device and no other process.
    pub fn open_alone(&self) -> Result<Machine> {
        self.open_devices(1, None)
    }

    /// Starts the compute threads, for a command that has no use for a GPU.
    pub fn open_cpu(&self) -> Result<Device> {
        self.start_threads(cores())?;
        cuda::close_all();
        Ok(Device::flex())
    }

    /// How many replicas share each step, in all processes.
    pub fn replicas(&self) -> Result<usize> {
        let processes = self.ranks.job().world()?;
        Ok(self.local_replicas()?.saturating_mul(processes))
    }

    /// How many replicas this process runs.
    pub fn local_replicas(&self) -> Result<usize> {
        let count = match self.devices {
            Devices::Cpu => 1,
            Devices::Count(count) => count,
            Devices::EveryGpu => self.choice().find_all().map_or(1, |all| all.len().max(1)),
        };
        let Some(hosts) = self.ranks.num_nodes else {
            return Ok(count);
        };
        let processes = self.ranks.job().world()?;
        if !processes.is_multiple_of(hosts) {
            let cause =
                format!("--num-nodes is {hosts}, but the number of processes is {processes}");
            let help =
                "start as many on each host, with a launcher or with --world-size and --rank";
            return Err(UsageError::new(cause).help(help).into());
        }
        Ok((count / (processes / hosts)).max(1))
    }

    fn choice(&self) -> Choice {
        self.gpu.map_or(self.device, |index| self.device.gpu(index))
    }

    fn start_threads(&self, cores: usize) -> Result<()> {
        cpu::isa()?;
        match cpu::set_threads(self.threads.unwrap_or(cores)) {
            // The program may have started them already, which only matters if a count was given.
            Err(error) if self.threads.is_some_and(|n| n != cpu::threads()) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn open_devices(&self, count: usize, member: Option<Member>) -> Result<Machine> {
        let place =
            (member.as_ref()).map(|it| [it.local_rank(), it.local_size(), it.sharing_cores()]);
        let [local_rank, local_size, sharing] = place.unwrap_or([0, 1, 1]);
        let cores = (cores() / sharing).max(1);
        self.start_threads(cores)?;
        flashover_data::share_host((cores / count).max(1), local_size);

        cuda::close_all();
        let is_strict = self.strict_device || count > 1 || member.is_some();
        let gpus = match self.open_gpus(count, local_rank) {
            Err(error) if !is_strict => {
                warn(format_args!("computing on the CPU, because {error}"));
                cuda::close_all();
                Vec::new()
            }
            outcome => outcome?,
        };
        let device_name = gpus.first().map_or("cpu".into(), |it| it.0.to_string());
        let mut devices: Vec<_> = gpus.into_iter().map(|(_, device)| device).collect();
        devices.resize(count, Device::flex());
        let machine = Machine {
            options: self.clone(),
            has_left_cards: false.into(),
            precision: self.precision_on(&devices, &device_name, is_strict)?,
            devices,
            device_name,
            member,
        };
        machine.check_cards(check::require_operations)?;
        Ok(machine)
    }

    /// None for the CPU. The processes of a host take the GPUs in turn, and start over at the last.
    fn open_gpus(&self, count: usize, local_rank: usize) -> Result<Vec<(Adapter, Device)>> {
        let all = match self.devices {
            Devices::Cpu => Vec::new(),
            _ => self.choice().find_all()?,
        };
        let is_open = self.choice().is_auto() && self.devices != Devices::Cpu;
        if let Some(obstacle) = is_open.then(cuda::obstacle).flatten() {
            match all.first() {
                Some(other) => warn(format_args!(
                    "taking {other} and not CUDA, because {obstacle}"
                )),
                None => return Err(obstacle.into()),
            }
        }
        if (1..count).contains(&all.len()) {
            let names: Vec<_> = all.iter().map(Adapter::to_string).collect();
            let cause = format!(
                "--devices {count} needs more GPUs than {}",
                names.join(", ")
            );
            return Err(UsageError::new(cause)
                .help("lower it, or give --device cpu")
                .into());
        }
        let open = |&adapter: &Adapter| {
            device::show_tuning();
            let model = adapter.describe()?.model;
            note(format_args!("computing on {adapter}, {model}"));
            Ok((adapter, adapter.open()?))
        };
        let own = all.iter().cycle().skip(local_rank * count).take(count);
        own.map(open).collect()
    }

    fn precision_on(&self, devices: &[Device], name: &str, is_strict: bool) -> Result<Precision> {
        let mut precision = self.precision;
        if !devices.iter().all(|it| precision.is_supported_by(it)) {
            let cause = format!("{name} cannot compute in {}", precision.name());
            let error = UsageError::new(cause).help("`flashover devices` lists its precisions");
            if is_strict {
                return Err(error.into());
            }
            warn(format_args!("computing in 32 bits, because {error}"));
            precision = Precision::F32;
        }
        let is_scaled = self.static_loss_scale.is_some() || self.dynamic_loss_scale;
        if is_scaled && precision != Precision::F16Mixed {
            warn("a loss scale has no effect without --precision 16-mixed");
        }
        Ok(precision)
    }
}

/// A device's name without its number.
pub(super) fn kind(name: &str) -> &str {
    name.split(':').next().unwrap_or(name)
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Machine {
    /// That of this process's first replica, which is where to build the task.
    pub fn device(&self) -> &Device {
        &self.devices[0]
    }

    /// The name of that device, as `--device` takes it.
    pub fn device_name(&self) -> &str {
        match self.has_left_cards.load(Ordering::Relaxed) {
            true => "cpu",
            false => &self.device_name,
        }
    }

    /// Has each of its CUDA cards pass a `check` in its precision. If one fails, `--device auto`
    /// goes on with the CPU and a warning, unless it is strict or has several replicas.
    #[doc(hidden)]
    pub fn check_cards(&self, check: impl Fn(Precision) -> flashover_nn::Result<()>) -> Result<()> {
        let checked = cuda::opened().into_iter().try_for_each(|card| {
            let _card = cuda::enter(Some(card));
            check(self.precision)
        });
        let options = &self.options;
        let may_leave =
            options.choice().is_auto() && !options.strict_device && self.replicas() == 1;
        match checked {
            Err(error) if may_leave => {
                warn(format_args!("computing on the CPU, because {error}"));
                self.has_left_cards.store(true, Ordering::Relaxed);
                cuda::close_all();
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    /// The precision that was asked for, or `f32` if the device lacks it.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// How many replicas share each step, in all processes.
    pub fn replicas(&self) -> usize {
        self.devices.len() * self.world_size()
    }

    /// The number of processes.
    pub fn world_size(&self) -> usize {
        self.processes().world()
    }

    /// Whether this is the process that writes a command's files.
    pub fn is_first(&self) -> bool {
        self.processes().rank() == 0
    }

    /// Gives `trainer` the devices, the other processes, the precision and the loss scale.
    pub fn apply(&self, trainer: TrainerBuilder) -> TrainerBuilder {
        let options = &self.options;
        let is_static = !options.dynamic_loss_scale;
        let scale = (options.static_loss_scale.filter(|_| is_static)).map(LossScale::fixed);
        (options.ranks.apply(trainer))
            .replicas_on(self.devices.iter().cloned())
            .job(self.member.as_ref())
            .precision(self.precision)
            .given(scale, TrainerBuilder::loss_scale)
    }

    /// Leaves the job once every process is done. A launcher may end them all as the first exits.
    pub fn finish(self) -> Result<()> {
        self.processes().barrier()?;
        Ok(self.member.map_or(Ok(()), Member::finish)?)
    }

    pub(super) fn processes(&self) -> Ranks {
        Ranks::of(self.member.as_ref().map(Member::collective))
    }

    fn introduce(&self) {
        let replicas = self.replicas();
        match &self.member {
            Some(member) => note(format_args!(
                "{replicas} replicas in {} processes, joined by {}",
                self.world_size(),
                member.collective().name()
            )),
            None if replicas > 1 => note(format_args!("{replicas} replicas in one process")),
            None => {}
        }
    }
}
