# What cluster.yaml needs of an AWS account, as a CloudFormation stack; see docs/clusters.md.
AWSTemplateFormatVersion: "2010-09-09"
Description: A security group, a file system and two roles for raymt's clusters

Parameters:
  Vpc: {Type: "AWS::EC2::VPC::Id"}
  Subnet: {Type: "AWS::EC2::Subnet::Id", Description: A subnet of that VPC that assigns public addresses}
  SshFrom:
    Type: String
    Description: Your own addresses, as in 203.0.113.7/32
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/([89]|[12]\d|3[0-2])'
    ConstraintDescription: must be an IPv4 range with a prefix length of 8 to 32, such as 203.0.113.7/32
  Bucket: {Type: String, Default: "", Description: "A bucket of yours, if runs are to live in S3"}

Conditions:
  HasBucket: {"Fn::Not": [{"Fn::Equals": [{Ref: Bucket}, ""]}]}

Resources:
  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: raymt
      GroupDescription: The nodes and the file system of raymt
      VpcId: {Ref: Vpc}
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}]
  WithinTheGroup:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Group}, SourceSecurityGroupId: {Ref: Group}, IpProtocol: "-1"}

  Runs:
    Type: AWS::EFS::FileSystem
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties: {Encrypted: true, ThroughputMode: elastic}
  RunsInTheZone:
    Type: AWS::EFS::MountTarget
    Properties: {FileSystemId: {Ref: Runs}, SubnetId: {Ref: Subnet}, SecurityGroups: [{Ref: Group}]}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: autoscaling
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["ec2:Describe*", "ec2:RunInstances", "ec2:CreateTags"], Resource: "*"}
              - Effect: Allow
                Action: "ec2:TerminateInstances"
                Resource: "*"
                Condition: {"Null": {"aws:ResourceTag/ray-cluster-name": "false"}}
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
              - Effect: Allow
                Action: "iam:CreateServiceLinkedRole" # an account's first spot instance needs it
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  BucketAccess:
    Type: AWS::IAM::Policy
    Condition: HasBucket
    Properties:
      PolicyName: runs
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: [{"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}, {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}]
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raymt-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raymt-worker, Roles: [{Ref: WorkerRole}]}

Outputs:
  SubnetId:
    Value: {Ref: Subnet}
  SecurityGroupId:
    Value: {"Fn::GetAtt": [Group, GroupId]}
  FileSystem:
    Value: {"Fn::Sub": "${Runs}.efs.${AWS::Region}.${AWS::URLSuffix}"}
