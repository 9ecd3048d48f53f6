"""Several clients make valid and invalid calls on several devices, and the kernel holds up.

Only `OSError` comes out, no client sees memory that was not shared with it, every fence signals in
its context's order, a bystander gets right results, and nothing is left after the last close.
For a long run with a fresh seed: `FUZZ_EXAMPLES=5000 pytest tests/kmd/test_state_machine.py`.
"""

import errno
import functools
import os

import numpy as np
from fuzz_client import ACTIONS, CODE, DATA, PAGE, PROGRAMS, SIGNAL, Client, Turn
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from stepped_machine import SteppedMachine

from accelemu.uapi import abi
from accelemu.uapi.clock import MS, NS, SEC
from accelemu.uapi.trace.fence import FenceSignaled
from accelemu.uapi.trace.sched import JobQueue

DEVICES = ("gpu", "hexagon-v79", "vgem")
SMALL = {
    "vram.bytes": 32 * PAGE,
    "queues.ring_entries": 2,
    "queues.slots": 1,
    "recovery.timeout_ms": 20,
    "recovery.job_limit_ms": 200,
}
"""So that eviction, back-pressure, rotation and timeouts all happen within a short run."""
SHARED_SECRET, LONE_SECRET, BYSTANDER_SECRET = SECRETS = [
    0x5EC2_E700_1234_5670 + n for n in range(3)
]

who = st.integers(0, 2)
turns = st.tuples(st.sampled_from(ACTIONS), st.integers(0, 2**16))
patience = st.sampled_from([1e-4, 1e-4, 0, 5e-3])


def after(actions):
    """Hold a rule back until the clients have acted this often since the last upset."""
    return precondition(lambda self: self.calm >= actions)


class Kernel(RuleBasedStateMachine):
    """Clients 0 and 1 pass descriptors to each other. Client 2 and the bystander share nothing."""

    stepped = None
    calm = 0

    @initialize(seed=st.integers(0, 99), policy=st.sampled_from(["fifo", "rr", "fair"]))
    def boot(self, seed, policy):
        self.newest = {}
        self.sabotaged = False
        self.stepped = SteppedMachine(
            *DEVICES, seed=seed, policy=policy, overrides=SMALL, sinks=[self.check_order]
        )
        self.machine = self.stepped.machine
        self.at_boot = self.machine.kernel.allocated()
        self.everyone = []
        self.clients = [
            self.spawn(secret) for secret in (SHARED_SECRET, SHARED_SECRET, LONE_SECRET)
        ]
        self.bystander = self.spawn(BYSTANDER_SECRET)

    def spawn(self, secret):
        client = Client(self.machine.process(privileged=secret == SHARED_SECRET), secret)
        self.everyone.append(client)
        self.stepped.thread(functools.partial(client.start, self.machine.nodes[::-1]), 30)
        return client

    def check_order(self, time, event):
        if isinstance(event, JobQueue):
            self.newest.setdefault(event.context, 0)
        elif isinstance(event, FenceSignaled) and event.context in self.newest:
            assert event.seqno == self.newest[event.context] + 1, f"{event} is out of order"
            self.newest[event.context] = event.seqno

    @rule(script=st.lists(turns, min_size=4, max_size=10), who=who, seconds=patience)
    def act(self, script, who, seconds):
        self.calm += len(script)
        for action, seed in script:
            if self.clients[who].files:
                self.stepped.thread(Turn.random(self.clients[who], action, seed), seconds)

    @after(4)
    @rule(sender=st.integers(0, 1))
    def share(self, sender):
        source, target = self.clients[sender], self.clients[1 - sender]

        async def send():
            for kind in ("dma_bufs", "sync_files", "syncobj_fds"):
                for fd in getattr(source, kind)[-1:]:
                    getattr(target, kind).append(await source.process.send_fd(fd, target.process))

        self.stepped.thread(send, 1e-4)

    @after(25)
    @rule(who=who, how=st.sampled_from(["interrupt", "kill", "exit"]))
    def upset(self, who, how):
        client, self.calm = self.clients[who], 0

        async def interrupt():
            client.process.interrupt()

        self.stepped.thread(interrupt if how == "interrupt" else getattr(client.process, how), 1e-4)
        if how != "interrupt":
            self.clients[who] = self.spawn(client.secret)

    @after(40)
    @rule(
        device=st.integers(0, 1),
        what=st.sampled_from(["reset"] * 3 + ["device-reset", "tlb-flush", "unplug"]),
    )
    def sabotage(self, device, what):
        self.sabotaged, self.calm, hardware = True, 0, self.machine.hardware[device]

        async def apply():
            if what == "unplug":
                hardware.unplug()
            else:
                kinds = [what, "reset"] if what == "device-reset" else [what]
                self.machine.inject(
                    *(f"failed-{kind}:device={hardware.bus.name}" for kind in kinds)
                )

        self.stepped.step(apply)

    @after(4)
    @rule(ms=st.sampled_from([1, 10, 25, 1500]))
    def pass_time(self, ms):
        self.stepped.step(self.machine.sim.sleep, ms * MS)
        assert self.machine.dump()

    @after(4)
    @rule(device=st.integers(0, 1))
    def the_bystander_is_served(self, device):
        """Its job may queue behind others' hangs, but must then run and copy the right bytes."""
        if self.sabotaged:
            return
        turn = Turn(self.bystander, self.bystander.files[-1 - device])
        data, handle = self.bystander.mappings[-1 - device].data, turn.file.syncobjs[0]
        data[:PAGE], data[PAGE : 2 * PAGE] = 0, 7
        job = abi.drm_accelemu_queue_submit(
            stream_addr=CODE, stream_size=len(PROGRAMS[0]), args=DATA[:2], arg_count=2
        )
        job.syncs = [abi.drm_accelemu_sync_op(flags=SIGNAL, handle=handle)]

        async def run():
            for client in self.clients:
                await client.open_gates()
            request, group = abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT, turn.file.groups[0]
            await turn.call(request, group_handle=group, queue_submits=[job])
            await self.wait_for(turn, handle)

        self.stepped.step(run)
        assert (data[:PAGE] == 7).all()

    async def wait_for(self, turn, handle):
        timeout, handles = (self.machine.now + 60 * SEC) // NS, np.uint32([handle])
        await turn.call(
            abi.DRM_IOCTL_SYNCOBJ_WAIT, handles=handles, count_handles=1, timeout_nsec=timeout
        )

    @invariant()
    def nobody_sees_anothers_memory(self):
        for client in (*self.clients, self.bystander):
            words = np.frombuffer(b"".join(m.data for m in client.mappings), np.uint64)
            for secret in set(SECRETS) - {client.secret}:
                assert secret not in words

    def teardown(self):
        if self.stepped is not None:
            try:
                if self.stepped.alive:
                    self.stepped.step(self.every_fence_signals)
                    self.stepped.step(self.nothing_is_left)
            finally:
                self.stepped.close()

    async def every_fence_signals(self):
        """FENCE-17, with the clients still there. Only sw_sync's fences are theirs to withhold."""
        await self.machine.sim.sleep(2 * SEC)
        for client in self.everyone:
            await client.open_gates()
        for client in self.clients:
            for file in client.files:
                for handle in file.syncobjs:
                    try:
                        await self.wait_for(Turn(client, file), handle)
                    except OSError as error:
                        if error.errno == errno.ETIME:
                            raise AssertionError(self.machine.dump()) from None

    async def nothing_is_left(self):
        for client in self.everyone:
            await client.process.exit()
        await self.machine.sim.sleep(60 * SEC)
        left = self.machine.kernel.allocated()
        leaked = {kind: n for kind, n in left.items() if n > self.at_boot.get(kind, 0)}
        assert not leaked, self.machine.dump()
        assert not self.machine.sim.waits()


TestKernel = Kernel.TestCase
TestKernel.settings = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 15)),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    stateful_step_count=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
