import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.*;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's metastore on loopback. Its own main listens on every address. */
public class Metastore {
    public static void main(String[] arguments) throws Exception {
        HiveConf settings = new HiveConf(HiveMetaStore.HMSHandler.class);
        IHMSHandler handler = RetryingHMSHandler.getProxy(settings, new HiveMetaStore.HMSHandler("test", settings, false), false);
        TServerSocket socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        TThreadPoolServer.Args server = new TThreadPoolServer.Args(socket).transportFactory(new TUGIContainingTransport.Factory());
        new TThreadPoolServer(server.processor(new TUGIBasedProcessor<>(handler))).serve();
    }
}
